//! Between a stored tensor and the matrix of its slots.

use bitexact_api::quant::{Arrange, Axis, Element, Format, Grid, Layout};
use tch::{Kind, Tensor};

use super::kind_of;

/// A matrix of codes, scales or zeros in its layout.
///
/// A slot is the narrowest of `Uint8`, `Int16` and `Int` that holds its bits.
pub(super) struct Plane<'a> {
    layout: &'a Layout,
    /// The rows, or the columns if the layout packs along N.
    lines: i64,
    /// The items of a line.
    items: i64,
    /// A line is cut into this many parts, each of which is packed by itself.
    parts: i64,
    part_items: i64,
    is_signed: bool,
}

impl<'a> Plane<'a> {
    pub(super) fn codes(format: &'a Format, grid: &Grid) -> Self {
        let plane = Self::new(format, &format.codes, grid.rows, grid.columns);
        match format.codes.arrange {
            Arrange::Blocks => {
                Self { parts: grid.across as i64, part_items: grid.block_columns as i64, ..plane }
            }
            _ => plane,
        }
    }

    pub(super) fn scales(format: &'a Format, grid: &Grid) -> Self {
        Self::new(format, &format.scales, grid.down, grid.across)
    }

    pub(super) fn zeros(format: &'a Format, grid: &Grid) -> Self {
        Self::new(format, &format.zeros, grid.down, grid.across)
    }

    fn new(format: &Format, layout: &'a Layout, rows: usize, columns: usize) -> Self {
        let (lines, items) = if layout.pack == Axis::N { (columns, rows) } else { (rows, columns) };
        let is_signed =
            layout.bits > 8 || matches!(format.element, Element::Int { signed: true, .. });
        let items = items as i64;
        Self { layout, lines: lines as i64, items, parts: 1, part_items: items, is_signed }
    }

    pub(super) fn slot_kind(&self) -> Kind {
        match self.layout.bits {
            ..=8 => Kind::Uint8,
            9..=16 => Kind::Int16,
            _ => Kind::Int,
        }
    }

    /// The slots of a stored tensor, as [rows, columns].
    pub(super) fn unpack(&self, stored: &Tensor) -> Tensor {
        let words = self.turned(self.word_matrix(stored));
        let part_bytes = self.part_words() * self.layout.word.bits() as i64 / 8;
        let bytes = reinterpreted(&words, Kind::Uint8).view([self.lines * self.parts, part_bytes]);
        let slots = self.split(&bytes).narrow(1, 0, self.part_slots());
        let mut slot_of = vec![0; self.layout.order.len()];
        for (slot, &item) in self.layout.order.iter().enumerate() {
            slot_of[item] = slot;
        }
        let items = reordered(slots, &slot_of).narrow(1, 0, self.part_items);
        let lines = items.reshape([self.lines, self.parts * self.part_items]);
        self.turned(lines.narrow(1, 0, self.items))
    }

    /// The inverse of [`Plane::unpack`], apart from the tensor's shape.
    pub(super) fn pack(&self, slots: &Tensor) -> Tensor {
        let lines = widened(self.turned(slots.shallow_clone()), self.parts * self.part_items);
        let items = lines.reshape([self.lines * self.parts, self.part_items]);
        let slots = reordered(widened(items, self.part_slots()), &self.layout.order);
        let words = reinterpreted(&self.join(slots), kind_of(self.layout.word));
        let words = self.turned(words.view([self.lines, self.parts * self.part_words()]));
        match self.layout.arrange {
            Arrange::Columns => words.transpose(0, 1),
            Arrange::Swizzled => {
                let [height, width] = self.word_shape();
                let [down, across] = self.tiles();
                let padded = words.constant_pad_nd([0, across * 4 - width, 0, down * 128 - height]);
                padded.reshape([down, 4, 32, across, 4]).permute(SWIZZLE)
            }
            _ => words,
        }
    }

    /// The integers that slots hold, as `Int`.
    pub(super) fn integers(&self, slots: &Tensor) -> Tensor {
        let sign = i64::from(self.is_signed) << (self.layout.bits - 1);
        let wide = if self.layout.bits > 16 { Kind::Int64 } else { Kind::Int };
        let moved = slots.to_kind(wide) + (sign - i64::from(self.layout.offset));
        (moved.bitwise_and(self.mask()) - sign).to_kind(Kind::Int)
    }

    /// The slots for these integers.
    pub(super) fn slots(&self, integers: &Tensor) -> Tensor {
        let mut moved = integers + i64::from(self.layout.offset);
        if self.layout.bits < 32 {
            moved = moved.bitwise_and_(self.mask());
        }
        moved.to_kind(self.slot_kind())
    }

    fn mask(&self) -> i64 {
        (1 << self.layout.bits) - 1
    }

    fn part_slots(&self) -> i64 {
        (self.part_items as usize).next_multiple_of(self.layout.order.len()) as i64
    }

    fn part_words(&self) -> i64 {
        self.layout.words(self.part_items as usize) as i64
    }

    fn word_shape(&self) -> [i64; 2] {
        let words = self.parts * self.part_words();
        if self.layout.pack == Axis::N { [words, self.lines] } else { [self.lines, words] }
    }

    /// The swizzle's tiles, down and across.
    fn tiles(&self) -> [i64; 2] {
        let [height, width] = self.word_shape();
        [(height + 127) / 128, (width + 3) / 4]
    }

    /// Exchanges rows and lines.
    fn turned(&self, matrix: Tensor) -> Tensor {
        if self.layout.pack == Axis::N { matrix.transpose(0, 1) } else { matrix }
    }

    fn word_matrix(&self, stored: &Tensor) -> Tensor {
        let [height, width] = self.word_shape();
        match self.layout.arrange {
            Arrange::Columns => stored.reshape([width, height]).transpose(0, 1),
            Arrange::Swizzled => {
                let [down, across] = self.tiles();
                let tiles = stored.reshape([down, across, 32, 4, 4]).permute(SWIZZLE);
                tiles.reshape([down * 128, across * 4]).narrow(0, 0, height).narrow(1, 0, width)
            }
            _ => stored.reshape([height, width]),
        }
    }

    /// All the whole slots in each row of bytes.
    fn split(&self, bytes: &Tensor) -> Tensor {
        let bits = i64::from(self.layout.bits);
        let rows = bytes.size()[0];
        let count = bytes.size()[1] * 8 / bits;
        match bits {
            8 | 16 | 32 => reinterpreted(bytes, self.slot_kind()).view([rows, count]),
            2 | 4 => fields(bytes, bits, 8 / bits),
            _ => merged(&fields(bytes, 1, 8).narrow(1, 0, count * bits), 1, bits, self.slot_kind()),
        }
    }

    /// The inverse of [`Plane::split`], which pads each row to whole words.
    fn join(&self, slots: Tensor) -> Tensor {
        let bits = i64::from(self.layout.bits);
        let row_bits = self.part_words() * self.layout.word.bits() as i64;
        match bits {
            8 | 16 | 32 => widened(slots, row_bits / bits),
            2 | 4 => merged(&widened(slots, row_bits / bits), bits, 8 / bits, Kind::Uint8),
            _ => merged(&widened(fields(&slots, 1, bits), row_bits), 1, 8, Kind::Uint8),
        }
    }
}

/// Between [down, 4, 32, across, 4] and [down, across, 32, 4, 4], either way.
const SWIZZLE: [i64; 5] = [0, 3, 2, 1, 4];

/// The same bytes as a vector of another kind.
fn reinterpreted(tensor: &Tensor, kind: Kind) -> Tensor {
    // A view of another width needs a stride of 1 and an aligned start, which a copy has.
    let copy = Tensor::empty([tensor.numel() as i64], (tensor.kind(), tensor.device()));
    copy.view(tensor.size().as_slice()).copy_(tensor);
    copy.view_dtype(kind)
}

/// Pads each row with zeros.
fn widened(matrix: Tensor, width: i64) -> Tensor {
    match width - matrix.size()[1] {
        0 => matrix,
        missing => matrix.constant_pad_nd([0, missing]),
    }
}

/// Takes each run of a row in this order.
fn reordered(matrix: Tensor, order: &[usize]) -> Tensor {
    if order.len() == 1 {
        return matrix;
    }
    let shape = matrix.size();
    let run = order.len() as i64;
    let runs = matrix.reshape([shape[0], shape[1] / run, run]);
    let picked: Vec<Tensor> = order.iter().map(|&index| runs.select(2, index as i64)).collect();
    Tensor::stack(&picked, 2).reshape(shape)
}

/// Replaces each element with its lowest `count` fields of `bits` bits, the lowest first.
fn fields(matrix: &Tensor, bits: i64, count: i64) -> Tensor {
    let shape = matrix.size();
    let field = |index| {
        matrix.bitwise_right_shift_tensor_scalar(index * bits).bitwise_and_((1 << bits) - 1)
    };
    let fields: Vec<Tensor> = (0..count).map(field).collect();
    Tensor::stack(&fields, 2).reshape([shape[0], shape[1] * count])
}

/// The inverse of [`fields`].
fn merged(matrix: &Tensor, bits: i64, count: i64, kind: Kind) -> Tensor {
    let shape = matrix.size();
    let fields = matrix.to_kind(kind).reshape([shape[0], shape[1] / count, count]);
    let placed = |index| fields.select(2, index).bitwise_left_shift_tensor_scalar(index * bits);
    (1..count).fold(placed(0), |mut sum, index| sum.bitwise_or_tensor_(&placed(index)))
}
