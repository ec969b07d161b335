//! The programming interfaces through which devices are reached.

use std::fmt;

/// A way to reach devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// NVIDIA's driver, with kernels that NVRTC compiles.
    Cuda,
    /// Any OpenCL 1.2 driver.
    OpenCl,
}

impl Api {
    /// Its cargo feature, and its name on the command line.
    pub fn feature(self) -> &'static str {
        self.either("cuda", "opencl")
    }

    pub(crate) fn driver(self) -> &'static str {
        self.either(
            "NVIDIA's driver",
            "an OpenCL loader (Debian: ocl-icd-libopencl1) and the device's driver",
        )
    }

    pub(crate) fn lister(self) -> &'static str {
        self.either("nvidia-smi", "clinfo")
    }

    fn either(self, cuda: &'static str, opencl: &'static str) -> &'static str {
        if self == Self::Cuda { cuda } else { opencl }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.either("CUDA", "OpenCL"))
    }
}
