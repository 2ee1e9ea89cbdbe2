//! All-gather of a tensor along any dimension, reduced to runs of bytes.

use super::Combination;
use crate::case::{Case, Op, Shard};
use crate::element::element_size;
use hangdog_model::{Dtype, named_enum};
use serde::Deserialize;
use std::num::NonZeroU32;

const TILE_SIDE: usize = 32;
const BFP8_TILE_BYTES: usize = 1024 + 64;
const MAX_DIMENSIONS: usize = 8;
const MAX_ELEMENTS: usize = 1 << 44;
pub const BFP8_NEEDS_TILES: &str = "bfp8 exists only as tiles of a gathered tensor";

named_enum! {
    Layout as "layout" {
        RowMajor = "row-major",
        /// The last two dimensions are cut into 32x32 tiles, each contiguous, in row-major order.
        Tile = "tile",
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tensor {
    /// Of the gathered tensor.
    shape: Vec<NonZeroU32>,
    dim: usize,
    /// How many ranks gather it together; by default all.
    group: Option<NonZeroU32>,
}

impl Tensor {
    fn extents(&self) -> Vec<usize> {
        self.shape.iter().map(|extent| extent.get() as usize).collect()
    }

    pub fn validate(&self) -> Result<(), String> {
        let extents = self.extents();
        if extents.len() > MAX_DIMENSIONS {
            Err(format!("a tensor has at most {MAX_DIMENSIONS} dimensions"))
        } else if self.dim >= extents.len() {
            Err(format!("shape {extents:?} has no dim {}; they count from 0", self.dim))
        } else if extents.iter().copied().fold(1, usize::saturating_mul) > MAX_ELEMENTS {
            Err(format!("shape {extents:?} is too large"))
        } else {
            Ok(())
        }
    }

    pub fn case(&self, dtype: Dtype, layout: Layout, ranks: usize) -> Combination {
        let group = self.group.map_or(ranks, |group| group.get() as usize);
        let mut shard = self.extents();
        let shape = Vec::from_iter(shard.iter().map(usize::to_string)).join("x");
        let groups = if group == ranks { String::new() } else { format!(", groups of {group}") };
        let detail = format!("{shape} dim {} {layout}{groups}", self.dim);
        let skip = |reason| Err((format!("all-gather of {dtype} ({detail})"), reason));
        if dtype == Dtype::Bfp8 && layout != Layout::Tile {
            return skip(BFP8_NEEDS_TILES);
        }
        if !ranks.is_multiple_of(group) {
            return skip("the ranks do not divide into groups of that size");
        }
        if !shard[self.dim].is_multiple_of(group) {
            return skip("the gathered dimension does not divide among the ranks");
        }
        shard[self.dim] /= group;
        let whole = Shard { shape: shard.clone(), dim: self.dim, is_tiled: layout == Layout::Tile };
        let mut unit = element_size(dtype);
        if layout == Layout::Tile {
            match shard.last_chunk_mut::<2>() {
                Some(plane) if plane.iter().all(|extent| extent.is_multiple_of(TILE_SIDE)) => {
                    *plane = plane.map(|extent| extent / TILE_SIDE);
                }
                _ => return skip("a rank's shard is not made of whole 32x32 tiles"),
            }
            unit = if dtype == Dtype::Bfp8 { BFP8_TILE_BYTES } else { unit * TILE_SIDE * TILE_SIDE };
        }
        let op = Op::AllGather { runs: shard[..self.dim].iter().product(), group };
        Ok(Case { shard: Some(whole), ..Case::new(op, dtype, shard.iter().product::<usize>() * unit, detail) })
    }
}
