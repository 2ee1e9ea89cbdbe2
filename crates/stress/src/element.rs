//! Element types: their sizes and bit layouts, and addition as a reference back end does it.

use crate::sys::vector::vectorised;
use hangdog_model::Dtype;

/// A float of at most 32 bits.
#[derive(Clone, Copy)]
pub struct FloatFormat {
    pub bits: u32,
    pub mantissa_bits: u32,
    pub bias: u32,
}

#[derive(Clone, Copy)]
pub enum Encoding {
    Float(FloatFormat),
    Double,
    Integer { signed: bool },
    Opaque,
}

pub fn encoding(dtype: Dtype) -> Encoding {
    let float = |bits, mantissa_bits, bias| Encoding::Float(FloatFormat { bits, mantissa_bits, bias });
    match dtype {
        Dtype::F64 => Encoding::Double,
        Dtype::F32 => float(32, 23, 127),
        Dtype::F16 => float(16, 10, 15),
        Dtype::Bf16 => float(16, 7, 127),
        Dtype::E4m3fn => float(8, 3, 7),
        Dtype::E4m3fnuz => float(8, 3, 8),
        Dtype::E5m2 => float(8, 2, 15),
        Dtype::I64 | Dtype::I32 | Dtype::I8 => Encoding::Integer { signed: true },
        Dtype::U8 => Encoding::Integer { signed: false },
        Dtype::Bfp8 => Encoding::Opaque,
    }
}

/// In bytes. Block floats move as single bytes.
pub fn element_size(dtype: Dtype) -> usize {
    match dtype {
        Dtype::F64 | Dtype::I64 => 8,
        Dtype::F32 | Dtype::I32 => 4,
        Dtype::F16 | Dtype::Bf16 => 2,
        Dtype::E4m3fn | Dtype::E4m3fnuz | Dtype::E5m2 | Dtype::I8 | Dtype::U8 | Dtype::Bfp8 => 1,
    }
}

impl FloatFormat {
    /// Infinities and NaNs of the narrow formats read as large numbers: no payload holds any.
    #[inline(always)]
    fn widen(self, bits: u32) -> f32 {
        let sign = 1 << (self.bits - 1);
        let moved = (bits & sign) << (32 - self.bits) | (bits & (sign - 1)) << (23 - self.mantissa_bits);
        f32::from_bits(moved) * f32::from_bits((254 - self.bias) << 23)
    }

    /// Truncates, which loses nothing of an exact sum.
    #[inline(always)]
    fn narrow(self, value: f32) -> u32 {
        let sign = 1 << (self.bits - 1);
        let moved = (value * f32::from_bits(self.bias << 23)).to_bits();
        (moved >> (32 - self.bits)) & sign | ((moved << 1) >> (24 - self.mantissa_bits)).min(sign - 1)
    }
}

/// Replaces each lane of `target` by `combine(lane, the same lane of other)`.
#[inline(always)]
fn zip_lanes<const N: usize>(target: &mut [u8], other: &[u8], combine: impl Fn([u8; N], [u8; N]) -> [u8; N]) {
    let (target, other) = (target.as_chunks_mut().0, other.as_chunks().0);
    for (lane, other) in target.iter_mut().zip(other) {
        *lane = combine(*lane, *other);
    }
}

/// Combines little-endian 8-byte elements in place.
#[inline(always)]
pub fn zip_words(target: &mut [u8], other: &[u8], combine: impl Fn(u64, u64) -> u64) {
    zip_lanes(target, other, |a, b| combine(u64::from_le_bytes(a), u64::from_le_bytes(b)).to_le_bytes());
}

/// Combines little-endian elements of `dtype`, which has at most 4 bytes, in place.
#[inline(always)]
pub fn zip_elements(dtype: Dtype, target: &mut [u8], other: &[u8], combine: impl Fn(u32, u32) -> u32) {
    let half = |lane| u32::from(u16::from_le_bytes(lane));
    match element_size(dtype) {
        1 => zip_lanes(target, other, |[a], [b]| [combine(a.into(), b.into()) as u8]),
        2 => zip_lanes(target, other, |a, b| (combine(half(a), half(b)) as u16).to_le_bytes()),
        _ => zip_lanes(target, other, |a, b| combine(u32::from_le_bytes(a), u32::from_le_bytes(b)).to_le_bytes()),
    }
}

/// `sum += weight * addend`, element by element. Only floats of up to 32 bits take a weight.
pub fn add_weighted(dtype: Dtype, sum: &mut [u8], addend: &[u8], weight: f32) {
    vectorised(
        #[inline(always)]
        || match encoding(dtype) {
            Encoding::Float(format) => zip_elements(
                dtype,
                sum,
                addend,
                #[inline(always)]
                |a, b| format.narrow(format.widen(a) + weight * format.widen(b)),
            ),
            Encoding::Double => zip_words(sum, addend, |a, b| (f64::from_bits(a) + f64::from_bits(b)).to_bits()),
            _ if dtype == Dtype::I64 => zip_words(sum, addend, u64::wrapping_add),
            _ => zip_elements(dtype, sum, addend, u32::wrapping_add),
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_have_their_published_limits() {
        for (dtype, bits, value) in [
            (Dtype::E4m3fn, 0x7e, 448.0),
            (Dtype::E4m3fnuz, 0x7f, 240.0),
            (Dtype::E5m2, 0x7b, 57344.0),
            (Dtype::F16, 0xfbff, -65504.0),
            (Dtype::F16, 0x0001, 2f32.powi(-24)),
            (Dtype::Bf16, 0x3fc0, 1.5),
            (Dtype::F32, (-0.1f32).to_bits(), -0.1),
        ] {
            let Encoding::Float(format) = encoding(dtype) else { panic!("{dtype} is a float") };
            assert_eq!(format.widen(bits), value, "{dtype}");
            assert_eq!(format.narrow(value), bits, "{dtype}");
        }
    }
}
