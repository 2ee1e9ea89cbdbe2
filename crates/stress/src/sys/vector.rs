//! Chooses vector instructions at run time, so that one binary serves every machine.

/// Runs `work` compiled for the best vectors this processor has.
///
/// `work` and all it calls must be `#[inline(always)]` to be compiled that way.
/// Every 64-bit Arm processor has NEON, so there the plain build is already the vector one.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if has_avx512() {
        #[target_feature(enable = "avx512vbmi2,avx512vl")]
        fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: both were just detected.
        return unsafe { with_avx512(work) };
    } else if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: AVX2 was just detected.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// Processors from before VBMI2 lower their clock for wide vectors, which would change the timing under test.
#[cfg(target_arch = "x86_64")]
fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("avx512vl")
}

/// The instructions that [`vectorised`] uses here.
pub fn instruction_set() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    return match is_x86_feature_detected!("avx2") {
        true if has_avx512() => "AVX-512",
        true => "AVX2",
        false => "SSE2",
    };
    #[cfg(not(target_arch = "x86_64"))]
    return if cfg!(target_feature = "neon") { "NEON" } else { "scalar" };
}
