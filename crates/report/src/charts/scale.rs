//! From values to pixels, with ticks at round values.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Count,
    Share,
    Seconds,
    Bytes,
}

impl Unit {
    /// The multiples that it is written in, largest first.
    fn multiples(self) -> &'static [(f64, &'static str)] {
        match self {
            Unit::Count => &[(1.0, "")],
            Unit::Share => &[(0.01, "%")],
            Unit::Seconds => &[(3600.0, " h"), (60.0, " min"), (1.0, " s"), (1e-3, " ms"), (1e-6, " µs")],
            Unit::Bytes => &[(1_073_741_824.0, " GiB"), (1_048_576.0, " MiB"), (1024.0, " KiB"), (1.0, " B")],
        }
    }

    fn multiple_for(self, value: f64) -> (f64, &'static str) {
        let all = self.multiples();
        *all.iter().find(|(size, _)| value >= size * 0.999).unwrap_or(&all[all.len() - 1])
    }
}

fn written(value: f64, (size, suffix): (f64, &str)) -> String {
    if value == 0.0 { "0".to_owned() } else { format!("{}{suffix}", (value / size * 1e3).round() / 1e3) }
}

pub struct Scale {
    low: f64,
    high: f64,
    pixels: (f64, f64),
    is_logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Scale {
    /// Exactly from `low` to `high`, with at most about `ticks` ticks.
    pub fn linear(unit: Unit, (low, high): (f64, f64), pixels: (f64, f64), ticks: u32) -> Scale {
        let high = if high > low { high } else { low + 1.0 };
        let (step, multiple) = Scale::step(unit, high - low, ticks);
        let values = (0..=ticks).map(|index| ((low / step).ceil() + f64::from(index)) * step);
        let ticks = values.filter(|&value| value <= high + step * 1e-6).map(|value| (value, written(value, multiple)));
        Scale { low, high, pixels, is_logarithmic: false, ticks: ticks.collect() }
    }

    /// From nothing to the first round value that is at least `most`.
    pub fn from_zero(unit: Unit, most: f64, pixels: (f64, f64)) -> Scale {
        let most = if most > 0.0 { most } else { 1.0 };
        let (step, multiple) = Scale::step(unit, most, 5);
        let steps = (most / step - 1e-9).ceil().clamp(1.0, 10.0) as u32;
        let ticks = (0..=steps).map(|index| f64::from(index) * step).map(|value| (value, written(value, multiple)));
        Scale { low: 0.0, high: f64::from(steps) * step, pixels, is_logarithmic: false, ticks: ticks.collect() }
    }

    pub fn logarithmic(unit: Unit, (low, high): (f64, f64), pixels: (f64, f64)) -> Scale {
        let base: f64 = if unit == Unit::Bytes { 2.0 } else { 10.0 };
        let exponent = |value: f64| value.clamp(1e-12, 1e18).log(base);
        let first = (exponent(low) + 1e-9).floor() as i32;
        let last = ((exponent(high) - 1e-9).ceil() as i32).max(first + 1);
        let values = (first..=last).step_by(((last - first) as usize).div_ceil(10)).map(|power| base.powi(power));
        let ticks = values.map(|value| (value, written(value, unit.multiple_for(value)))).collect();
        Scale { low: base.powi(first), high: base.powi(last), pixels, is_logarithmic: true, ticks }
    }

    fn step(unit: Unit, range: f64, ticks: u32) -> (f64, (f64, &'static str)) {
        let multiple = unit.multiple_for(range / 2.0);
        let least = range / multiple.0 / f64::from(ticks);
        let power = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().find(|round| round * power >= least * 0.999).unwrap_or(10.0) * power;
        (if unit == Unit::Count { step.max(1.0) } else { step * multiple.0 }, multiple)
    }

    pub fn at(&self, value: f64) -> f64 {
        let value = value.max(self.low).min(self.high);
        let share = match self.is_logarithmic {
            true => (value / self.low).ln() / (self.high / self.low).ln(),
            false => (value - self.low) / (self.high - self.low),
        };
        self.pixels.0 + share * (self.pixels.1 - self.pixels.0)
    }

    pub fn ticks(&self) -> Vec<(f64, String)> {
        self.ticks.iter().map(|(value, text)| (self.at(*value), text.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_in_the_unit_that_they_are_written_in() {
        let texts = |scale: Scale| Vec::from_iter(scale.ticks().into_iter().map(|tick| tick.1)).join(", ");
        assert_eq!(texts(Scale::from_zero(Unit::Seconds, 500.0, (0.0, 1.0))), "0, 2 min, 4 min, 6 min, 8 min, 10 min");
        assert_eq!(texts(Scale::from_zero(Unit::Count, 2.0, (0.0, 1.0))), "0, 1, 2");
        assert_eq!(texts(Scale::logarithmic(Unit::Bytes, (512.0, 2000.0), (0.0, 1.0))), "512 B, 1 KiB, 2 KiB");
    }
}
