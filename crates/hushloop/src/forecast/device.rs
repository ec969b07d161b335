//! A forecast for a device, which need not be at hand.

use hushloop_params::Preset;
use hushloop_ring::device::{Device as Opened, DeviceError};

use crate::device::Pool;
use crate::footprint::Residence;
use crate::{Device, pace};

/// What is known of the device that a job is planned for.
#[derive(Clone, Debug)]
pub(super) struct Target {
    pub name: String,
    pub residence: Residence,
    /// The pace of the device itself, if it could be measured.
    pub pace: Option<f64>,
    /// Why the job could not run on it here.
    pub obstacle: Option<String>,
    opened: Option<Opened>,
}

impl Target {
    /// Nothing for the CPU.
    pub fn of(device: &Device, preset: &Preset) -> Option<Self> {
        let absent = |error: DeviceError| Self {
            name: device.kind().into(),
            residence: Residence::Device,
            pace: None,
            obstacle: Some(error.to_string()),
            opened: None,
        };
        let measured = |opened: Opened| {
            let _pool = Pool::reserve(&opened, pace::pool_bytes(preset))?;
            let (residence, pace) =
                (Residence::of(Some(&opened)), Some(pace::measure(preset, Some(&opened))?));
            Ok(Self { name: opened.to_string(), residence, pace, obstacle: None, opened: Some(opened) })
        };
        Some(device.opened().transpose()?.and_then(measured).unwrap_or_else(absent))
    }

    /// The same for a job that takes `bytes` of its memory.
    pub fn holding(self, bytes: u64) -> Self {
        let shortage = self.opened.and_then(|opened| opened.require(bytes).err());
        Self { obstacle: self.obstacle.or(shortage.map(|error| error.to_string())), opened: None, ..self }
    }
}
