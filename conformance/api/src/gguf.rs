//! The names, ids and block sizes of GGUF's quantised types.

use crate::{BackendError, Case, Offer};

macro_rules! types {
    ($($variant:ident: $name:literal, $id:literal, $values:literal, $bytes:literal;)*) => {
        /// A quantised type that `gguf.dequantize` reads.
        ///
        /// ```
        /// # use bitexact_api::gguf::Type;
        /// assert_eq!(Type::from_id(12), Type::from_name("q4_k"));
        /// assert_eq!([Type::Q4K.block_values(), Type::Q4K.block_bytes()], [256, 144]);
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Type {
            $(#[doc = concat!("`", $name, "`: ", $values, " values in ", $bytes, " bytes.")] $variant,)*
        }

        impl Type {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// GGUF's name in lower case, which is the `type` attribute.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The `ggml_type` by which a file names it.
            pub const fn id(self) -> u32 {
                match self { $(Self::$variant => $id,)* }
            }

            /// The values in a block.
            pub const fn block_values(self) -> usize {
                match self { $(Self::$variant => $values,)* }
            }

            /// The bytes in a block.
            pub const fn block_bytes(self) -> usize {
                match self { $(Self::$variant => $bytes,)* }
            }
        }
    };
}

// The name, the id, and a block's values and bytes.
types! {
    Q8_0: "q8_0", 8, 32, 34;
    Q4_0: "q4_0", 2, 32, 18;
    Q4_1: "q4_1", 3, 32, 20;
    Q5_0: "q5_0", 6, 32, 22;
    Q5_1: "q5_1", 7, 32, 24;
    Q2K: "q2_k", 10, 256, 84;
    Q3K: "q3_k", 11, 256, 110;
    Q4K: "q4_k", 12, 256, 144;
    Q5K: "q5_k", 13, 256, 176;
    Q6K: "q6_k", 14, 256, 210;
    Iq1S: "iq1_s", 19, 256, 50;
    Iq1M: "iq1_m", 29, 256, 56;
    Iq2Xxs: "iq2_xxs", 16, 256, 66;
    Iq2Xs: "iq2_xs", 17, 256, 74;
    Iq2S: "iq2_s", 22, 256, 82;
    Iq3Xxs: "iq3_xxs", 18, 256, 98;
    Iq3S: "iq3_s", 21, 256, 110;
    Iq4Nl: "iq4_nl", 20, 32, 18;
    Iq4Xs: "iq4_xs", 23, 256, 136;
    Tq1_0: "tq1_0", 34, 256, 54;
    Tq2_0: "tq2_0", 35, 256, 66;
    Mxfp4: "mxfp4", 39, 32, 17;
    Nvfp4: "nvfp4", 40, 64, 36;
}

impl Type {
    /// The type with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|stored| stored.name() == name)
    }

    /// The type with this [`id`](Self::id). Plain types, such as F32, are not among them.
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|stored| stored.id() == id)
    }

    /// The `type` attribute.
    pub fn of(case: &Case) -> Result<Self, BackendError> {
        let choices = Vec::from_iter(Self::ALL.iter().map(|&stored| (stored.name(), stored)));
        case.attrs.choice("type", &choices)
    }
}

/// The offer of a `gguf.dequantize` that reads these types.
pub fn reads(types: impl IntoIterator<Item = Type>) -> Offer {
    Offer::new("gguf.dequantize").with_attr("type", types.into_iter().map(Type::name))
}
