//! The shapes of torch's tensors and numpy's arrays, and the value of one that is a single number in the host's memory.

use super::memory::{Heap, Object};
use hangdog_model::Value;

/// A tensor keeps this many sides in itself. One with more is not read.
const INLINE_SIDES: u64 = 5;
/// Where, in a `TensorImpl`, its number of sides may stand. That has moved between versions of torch.
const SIDES_OFFSETS: [u64; 5] = [64, 56, 72, 48, 80];
/// From the number of sides, past the sides, the strides and the offset into the storage.
const TO_COUNT: u64 = 8 + 2 * 8 * INLINE_SIDES + 8;

/// `class` is the name of the native class that the object's is built on.
pub fn value_of(heap: &Heap, object: Object, class: &str) -> Option<Value> {
    match class {
        "torch._C.TensorBase" | "torch._C._TensorBase" => {
            // Up to torch 2.9, a flag stands before the pointer.
            [16, 24].into_iter().find_map(|offset| tensor(heap, heap.pointer(object, offset)?))
        }
        "numpy.ndarray" => {
            let (count, sides) =
                (heap.int(object, 24).filter(|count| (1..=8).contains(count))?, heap.word(object, 32)?);
            (0..count as u64).map(|side| heap.word(sides, 8 * side)).collect::<Option<_>>().map(Value::Shape)
        }
        "numpy.float64" => heap.word(object, 16).map(Value::Float),
        "numpy.float32" => single(heap, object, 16),
        "numpy.int64" => heap.word(object, 16).map(|number| Value::Integer(number as i64)),
        "numpy.bool" | "numpy.bool_" => Some(Value::Flag(heap.bytes(object + 16, 1)? != [0])),
        _ => None,
    }
}

fn single(heap: &Heap, base: u64, offset: u64) -> Option<Value> {
    Some(Value::Float(f64::from(f32::from_bits(heap.int(base, offset)? as u32)).to_bits()))
}

/// Takes the first offset at which the sides multiply to the count that follows them.
fn tensor(heap: &Heap, tensor: u64) -> Option<Value> {
    SIDES_OFFSETS.into_iter().find_map(|offset| {
        let at = tensor.checked_add(offset)?;
        let dimensions = heap.word(at, 0).filter(|&count| count <= INLINE_SIDES)?;
        let sides: Vec<u64> = (1..=dimensions).map(|side| heap.word(at, 8 * side)).collect::<Option<_>>()?;
        let count = sides.iter().try_fold(1u64, |all, &side| all.checked_mul(side))?;
        heap.word(at, TO_COUNT).filter(|&stored| stored == count)?;
        Some(
            (count == 1 && dimensions <= 1)
                .then(|| only_element(heap, tensor, at))
                .flatten()
                .unwrap_or(Value::Shape(sides)),
        )
    })
}

/// A device's memory is never read.
fn only_element(heap: &Heap, tensor: u64, sides: u64) -> Option<Value> {
    const HOST: u8 = 0;
    let [kind, 0, HOST, ..] = heap.word(sides, TO_COUNT + 8)?.to_ne_bytes() else { return None };
    let (data, index) = (heap.pointer(heap.pointer(tensor, 16)?, 16)?, heap.word(sides, TO_COUNT - 8)?);
    // The numbers are those of torch's `ScalarType`.
    match kind {
        3 => Some(Value::Integer(heap.int(data, index.checked_mul(4)?)?.into())),
        4 => Some(Value::Integer(heap.word(data, index.checked_mul(8)?)? as i64)),
        6 => single(heap, data, index.checked_mul(4)?),
        7 => heap.word(data, index.checked_mul(8)?).map(Value::Float),
        11 => Some(Value::Flag(heap.bytes(data.checked_add(index)?, 1)? != [0])),
        _ => None,
    }
}
