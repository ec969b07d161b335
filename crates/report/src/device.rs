//! A forecast for a device, which need not be at hand.

use hushloop_params::Preset;
use hushloop_ring::device::{Device as Opened, DeviceError};

use hushloop_engine::speed::{self, Speed};
use hushloop_engine::{Device, Pool, Residence};

/// What is known of the device that a job is planned for.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub name: String,
    pub residence: Residence,
    /// The speed of the device itself, if it could be measured.
    pub speed: Option<Speed>,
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
            speed: None,
            obstacle: Some(error.to_string()),
            opened: None,
        };
        let measured = |opened: Opened| {
            let _pool = Pool::reserve(&opened, speed::pool_bytes(preset))?;
            let (residence, speed) =
                (Residence::of(Some(&opened)), Some(speed::measure(preset, Some(&opened))?));
            Ok(Self { name: opened.to_string(), residence, speed, obstacle: None, opened: Some(opened) })
        };
        Some(device.opened().transpose()?.and_then(measured).unwrap_or_else(absent))
    }

    /// The same for a job that takes `bytes` of its memory.
    pub fn holding(self, bytes: u64) -> Self {
        let shortage = self.opened.and_then(|opened| opened.require(bytes).err());
        Self { obstacle: self.obstacle.or(shortage.map(|error| error.to_string())), opened: None, ..self }
    }
}
