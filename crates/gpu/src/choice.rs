//! Which of a driver's devices a process takes.

use crate::{Api, DeviceError};

/// What launchers set to a process's number on its own machine: Open MPI's variable, then Slurm's.
const LOCAL_RANKS: [&str; 2] = ["OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"];

/// Which of `count` devices to take: the one that is `wanted`, or else the one of this process's local rank.
#[cfg_attr(not(any(feature = "cuda", feature = "opencl")), expect(dead_code, reason = "no driver is built"))]
pub(crate) fn ordinal(api: Api, wanted: Option<usize>, count: usize) -> Result<usize, DeviceError> {
    ordinal_in(|name| std::env::var(name).ok(), api, wanted, count)
}

fn ordinal_in(
    environment: impl Fn(&str) -> Option<String>,
    api: Api,
    wanted: Option<usize>,
    count: usize,
) -> Result<usize, DeviceError> {
    let rank = || LOCAL_RANKS.iter().find_map(|name| environment(name)?.parse::<usize>().ok());
    match wanted {
        _ if count == 0 => Err(DeviceError::NoDevice(api)),
        Some(ordinal) if ordinal >= count => Err(DeviceError::NoSuchDevice { api, ordinal, count }),
        Some(ordinal) => Ok(ordinal),
        None => Ok(rank().unwrap_or(0) % count),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_share_out_the_devices_unless_one_is_named() {
        let choose = |variables: &[(&str, &str)], wanted, count| {
            let environment = |name: &str| Some(variables.iter().find(|pair| pair.0 == name)?.1.to_owned());
            ordinal_in(environment, Api::Cuda, wanted, count)
        };
        let (mpi, slurm) = (("OMPI_COMM_WORLD_LOCAL_RANK", "5"), ("SLURM_LOCALID", "2"));
        assert_eq!(choose(&[], None, 4), Ok(0));
        assert_eq!(choose(&[slurm], None, 4), Ok(2));
        assert_eq!(choose(&[slurm, mpi], None, 4), Ok(1));
        assert_eq!(choose(&[mpi], Some(3), 4), Ok(3));
        assert_eq!(
            choose(&[], Some(4), 4),
            Err(DeviceError::NoSuchDevice { api: Api::Cuda, ordinal: 4, count: 4 })
        );
        assert_eq!(choose(&[mpi], None, 0), Err(DeviceError::NoDevice(Api::Cuda)));
    }
}
