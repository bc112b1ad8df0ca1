//! Dequantising every GGUF type.

use bitexact_api::gguf::Type;

use super::run::Block;
use super::{i_quants, k_quants, plain};
use crate::error::{Result, check_len, whole_blocks};
use crate::kernels::{PIECE, for_each};
use crate::writer::{Stores, Writer};
use crate::{GgufType, KernelError, Kernels};

impl Kernels {
    /// Decodes Q8_0 or Q4_0 blocks. [`Kernels::gguf_read`] takes every type.
    pub fn gguf_dequantize(
        &self,
        blocks: &[u8],
        block_type: GgufType,
        values: &mut [f32],
    ) -> Result {
        self.gguf_read(blocks, block_type.into(), values)
    }

    /// Decodes blocks of any [`Type`]. Every byte is accepted.
    ///
    /// ```
    /// # use bitexact_api::gguf::Type;
    /// let (mut block, mut values) = ([0; 210], [0.0; 256]);
    /// block[192] = 3; // The first sub-scale.
    /// block[209] = 0x40; // The scale is 2.
    /// bitexact_backend_simd::Kernels::new().gguf_read(&block, Type::Q6K, &mut values)?;
    /// assert_eq!(values[0], 2.0 * 3.0 * -32.0);
    /// # Ok::<(), bitexact_backend_simd::KernelError>(())
    /// ```
    pub fn gguf_read(&self, blocks: &[u8], stored: Type, values: &mut [f32]) -> Result {
        let count = whole_blocks("blocks", blocks, stored.block_bytes())?;
        check_len("values", values, count * stored.block_values())?;
        let stores = Stores::suiting(blocks, values);
        let piece_bytes = PIECE / stored.block_values() * stored.block_bytes();
        let pieces = blocks.chunks(piece_bytes).zip(values.chunks_mut(PIECE));
        macro_rules! read {
            ($reader:path) => {
                for_each!(self, pieces, |simd, (blocks, values)| {
                    let mut output = Writer::new(simd, stores, values);
                    for bytes in blocks.as_chunks().0 {
                        $reader(Block { simd, bytes }, &mut output);
                    }
                })
            };
        }
        match stored {
            Type::Q8_0 => read!(plain::q8_0),
            Type::Q4_0 => read!(plain::q4_0),
            Type::Q4_1 => read!(plain::q4_1),
            Type::Q5_0 => read!(plain::q5_0),
            Type::Q5_1 => read!(plain::q5_1),
            Type::Tq1_0 => read!(plain::tq1_0),
            Type::Tq2_0 => read!(plain::tq2_0),
            Type::Mxfp4 => read!(plain::mxfp4),
            Type::Nvfp4 => read!(plain::nvfp4),
            Type::Q2K => read!(k_quants::q2_k),
            Type::Q3K => read!(k_quants::q3_k),
            Type::Q4K => read!(k_quants::q4_k),
            Type::Q5K => read!(k_quants::q5_k),
            Type::Q6K => read!(k_quants::q6_k),
            Type::Iq1S => read!(i_quants::iq1_s),
            Type::Iq1M => read!(i_quants::iq1_m),
            Type::Iq2Xxs => read!(i_quants::iq2_xxs),
            Type::Iq2Xs => read!(i_quants::iq2_xs),
            Type::Iq2S => read!(i_quants::iq2_s),
            Type::Iq3Xxs => read!(i_quants::iq3_xxs),
            Type::Iq3S => read!(i_quants::iq3_s),
            Type::Iq4Nl => read!(i_quants::iq4_nl),
            Type::Iq4Xs => read!(i_quants::iq4_xs),
            _ => return Err(KernelError::argument("block_type", "a type with a reader", stored)),
        };
        Ok(())
    }
}
