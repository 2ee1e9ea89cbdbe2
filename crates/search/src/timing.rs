//! Whether a cure makes the job so much slower that it may only have shifted the timing.

const MARKEDLY_SLOWER: f64 = 1.5;
/// Less than this is the noise of starting a process.
const NOTICEABLE_SECONDS: f64 = 0.025;
const FEWEST_TIMINGS: usize = 3;

/// Other work on the machine only ever adds time, so the quicker runs say the most.
pub fn lower_quartile(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    (values.len() >= FEWEST_TIMINGS).then(|| values[values.len() / 4])
}

/// How many times as long, where that is markedly more.
pub fn slowdown(seconds: f64, usual: f64) -> Option<f64> {
    (seconds >= (usual * MARKEDLY_SLOWER).max(usual + NOTICEABLE_SECONDS)).then(|| seconds / usual.max(1e-6))
}
