//! Why a device cannot be used.

use hushloop_base::{Cause, ErrorKind};

use crate::Api;

/// A refusal or a failure of a device. None leads to a fall back to the CPU.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeviceError {
    /// The driver's cargo feature is off.
    #[error(
        "this build has no {0} support: build it with `cargo install --locked --path crates/hushloop \
         --features {feature}`, or use --device cpu",
        feature = .0.feature()
    )]
    NotBuilt(Api),
    /// The driver's library does not load.
    #[error("no {0} driver was found: install {package}, or use --device cpu", package = .0.driver())]
    NoDriver(Api),
    /// CUDA's run-time compiler does not load.
    #[error(
        "CUDA's run-time compiler was not found: install the CUDA toolkit or the Python package \
         nvidia-cuda-nvrtc-cu12, and add the folder of libnvrtc.so to LD_LIBRARY_PATH"
    )]
    NoCompiler,
    /// The driver lists no device.
    #[error("{0} finds no device: check that `{lister}` lists one, or use --device cpu", lister = .0.lister())]
    NoDevice(Api),
    /// The driver lists fewer devices.
    #[error("there is no {api} device {ordinal}: the highest number is {}", .count - 1)]
    NoSuchDevice {
        /// The driver.
        api: Api,
        /// The number that was asked for.
        ordinal: usize,
        /// How many it lists.
        count: usize,
    },
    /// The device, by name, cannot hold residues.
    #[error(
        "{0} has no double precision, which all the arithmetic needs: choose another device, or --device cpu"
    )]
    NoDoublePrecision(String),
    /// The pool does not fit.
    #[error(
        "too little device memory: this needs about {:.2} GiB, and {name} has {:.2} GiB free. \
         Free some, or choose a larger device, a smaller model or a shorter job",
        gibibytes(*.needed),
        gibibytes(*.available)
    )]
    TooLittleMemory {
        /// The device.
        name: String,
        /// In bytes.
        needed: u64,
        /// In bytes.
        available: u64,
    },
    /// A driver's call gave an error.
    #[error("{api} failed to {action} ({cause}): check the device and its driver, or use --device cpu")]
    Failed {
        /// The driver.
        api: Api,
        /// What the call was for.
        action: &'static str,
        /// The driver's own words.
        cause: String,
    },
}

impl Cause for DeviceError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Device
    }
}

fn gibibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 30)
}
