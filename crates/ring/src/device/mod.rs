//! Polynomials on a GPU, through CUDA or OpenCL.
//!
//! [`Ring::on`] gives a ring whose operations launch kernels and whose results stay on the device. They have the same
//! residues as the CPU's, which [`check_kernels`] verifies. The devices themselves belong to `hushloop-gpu`.

mod check;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use check::{KernelCheck, check_kernels};
use hushloop_gpu::Block;
pub use hushloop_gpu::{Api, Device, DeviceError, DeviceMatrix, Diagonal, SlotIndex, Traffic};

use crate::backend::Backend;
use crate::{ModUp, Poly, Ring};

impl Ring {
    /// The same ring, with its arithmetic and its results on `device`. Operands that are not there yet are
    /// copied for each use, so lasting ones should be [placed](Self::place).
    ///
    /// Operations only launch work. [`Device::status`] and all that reads a result report a failure.
    pub fn on(&self, device: &Device) -> Self {
        Self { backend: Some(Arc::new(Backend::new(device, &self.precomputed, self.degree))), ..self.clone() }
    }

    /// Where its arithmetic runs, unless on the CPU.
    pub fn device(&self) -> Option<&Device> {
        self.backend.as_ref().map(|backend| &backend.device)
    }

    /// The same polynomial, on this ring's device if it has one.
    pub fn place(&self, poly: &Poly) -> Poly {
        self.work().map_or_else(|| poly.clone(), |mut work| work.place(poly))
    }

    /// The same polynomial in the host's memory. It waits for the device that holds it.
    pub fn fetch(&self, poly: &Poly) -> Result<Poly, DeviceError> {
        if poly.blocks().is_empty() {
            return Ok(poly.clone());
        }
        let download = |block: &Arc<Block>| {
            let mut limb = self.buffer(block.length());
            block.device().turn().download(block, &mut limb).map(|()| limb)
        };
        Ok(Poly::new(&poly.basis, poly.blocks().iter().map(download).collect::<Result<_, _>>()?))
    }

    /// As [`Self::fetch`], but zeros if the device has failed, which it goes on reporting.
    pub fn fetch_or_zero(&self, poly: &Poly) -> Poly {
        let zeros = |block: &Arc<Block>| {
            let mut limb = self.buffer(block.length());
            limb.fill(0.0);
            limb
        };
        self.fetch(poly).unwrap_or_else(|_| Poly::new(&poly.basis, poly.blocks().iter().map(zeros).collect()))
    }

    /// [`Self::plaintext`] of some diagonals of a matrix, which must be on this ring's device.
    pub fn diagonals(
        &self,
        matrix: &DeviceMatrix,
        diagonals: &[[Diagonal; 2]],
        period: usize,
        scale: f64,
    ) -> Vec<ModUp> {
        self.work().expect("only a ring on a device has matrices").diagonals(matrix, diagonals, period, scale)
    }
}
