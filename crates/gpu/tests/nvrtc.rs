//! The kernels under NVRTC, for cards that it knows and cards that it does not. No test here needs a device.
#![cfg(feature = "cuda")]

use hushloop_gpu::compile_for_cuda;

#[test]
fn every_kernel_compiles_for_ampere_and_hopper() {
    let sources = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/kernels")).unwrap();
    let text: String = sources.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let kernels: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("KERNEL(")?.split(')').next()).collect();
    assert!(kernels.len() >= 11);
    for architecture in [80, 90] {
        let image = compile_for_cuda(architecture).unwrap_or_else(|error| panic!("{error}"));
        let holds = |text: String| image.windows(text.len()).any(|window| window == text.as_bytes());
        // One of the first two bytes of the header's flags is the architecture, by the compiler's version.
        assert!(image.starts_with(b"\x7fELF") && image[48..50].contains(&(architecture as u8)));
        for kernel in &kernels {
            assert!(holds(format!(".text.{kernel}\0")), "{kernel} has no code for sm_{architecture}");
        }
    }
}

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
