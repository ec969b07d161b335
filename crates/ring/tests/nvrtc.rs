//! Cards that NVRTC does not know. No test here needs a device.
#![cfg(feature = "cuda")]

use hushloop_ring::device::compile_for_cuda;

#[test]
fn a_card_that_is_newer_than_the_compiler_gets_ptx_whose_products_cannot_be_fused() {
    let image = compile_for_cuda(990).unwrap_or_else(|error| panic!("{error}"));
    let ptx = std::ffi::CStr::from_bytes_with_nul(&image).unwrap().to_str().unwrap();
    // A target with a letter would load only on cards of its own family.
    let target = ptx.lines().find_map(|line| line.strip_prefix(".target sm_")).unwrap();
    assert!(target.parse::<u32>().unwrap() >= 80 && ptx.matches(".visible .entry ").count() >= 11);
    // The driver may fuse only those operations that name no rounding mode.
    assert!(ptx.contains("mul.rn.f64") && !ptx.contains("mul.f64"));
}

#[test]
fn a_card_that_is_too_old_for_the_compiler_is_refused_with_both_versions() {
    let message = compile_for_cuda(20).unwrap_err().to_string();
    assert!(message.contains("NVRTC 1") && message.contains("sm_20"), "{message}");
}
