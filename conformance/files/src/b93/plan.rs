//! Which tensors are quantised, and how finely.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::record::Kind;
use crate::cast::is_float;
use crate::checkpoint::no_such_tensor;
use crate::error::{At, quoted};
use crate::json::{Field, Json};
use crate::number::is_integer;
use crate::{Problem, Result, StoredTensor};

/// Gives tensors their `[digits, group_size]`. The others are stored unquantised.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    named: BTreeMap<String, [usize; 2]>,
    matrices: Option<[usize; 2]>,
    pub(super) file: Option<PathBuf>,
}

impl Plan {
    /// Quantises every float tensor of rank 2 or more.
    pub fn uniform(digits: usize, group_size: usize) -> Self {
        Self { matrices: Some([digits, group_size]), ..Self::default() }
    }

    /// Also quantises the tensor with this name, in this way.
    #[must_use]
    pub fn with(mut self, name: &str, digits: usize, group_size: usize) -> Self {
        self.named.insert(name.to_owned(), [digits, group_size]);
        self
    }

    /// Reads `{"name": [digits, group_size]}`.
    pub fn read(path: &Path) -> Result<Self> {
        let document = Json::read(path)?;
        let setting = |(name, setting): (&str, Field<'_>)| {
            let [digits, group_size] = setting.pair("[digits, group_size]")?;
            Ok((name.to_owned(), [digits.within(1..=2)?, group_size.within(1..=usize::MAX)?]))
        };
        let root = Field::root(&document);
        let named = root.entries().and_then(|entries| entries.map(setting).collect()).at(path)?;
        Ok(Self { named, matrices: None, file: Some(path.to_owned()) })
    }

    /// How each tensor is stored. A name that matches nothing is a typo, and is refused.
    pub(super) fn kinds(&self, tensors: &[StoredTensor], output: &Path) -> Result<Vec<Kind>> {
        let mut unused = self.named.clone();
        let kinds = tensors.iter().map(|tensor| {
            let is_matrix = is_float(tensor.dtype) && tensor.shape.len() >= 2;
            kind(tensor, unused.remove(&tensor.name).or(self.matrices.filter(|_| is_matrix)))
        });
        let kinds = kinds.collect::<Result<_>>()?;
        let path = self.file.as_deref().unwrap_or(output);
        if let Some(name) = unused.keys().next() {
            return Err(no_such_tensor(tensors, name).at(path));
        }
        let mut names: Vec<&str> = tensors.iter().map(StoredTensor::name).collect();
        names.sort_unstable();
        match names.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Problem::Duplicate { name: pair[0].to_owned() }.at(output)),
            None => Ok(kinds),
        }
    }
}

fn kind(tensor: &StoredTensor, setting: Option<[usize; 2]>) -> Result<Kind> {
    if !tensor.name.is_ascii() || tensor.name.contains('\\') || tensor.name == "__metadata__" {
        let expected = "an ASCII name with no backslash, other than __metadata__";
        return Err(tensor.refuse(expected, quoted(&tensor.name)));
    }
    tensor.require_plain("dequantize the model first")?;
    let kind = match setting {
        _ if !is_float(tensor.dtype) && !is_integer(tensor.dtype) => {
            return Err(tensor.refuse("F64, F32, F16, BF16 or an integer dtype", tensor.dtype));
        }
        Some([digits @ 1..=2, group_size @ 1..=usize::MAX]) => {
            Kind::Quantised { digits, group_size }
        }
        Some(other) => {
            return Err(
                tensor.refuse("1 or 2 digits and a group size above 0", format!("{other:?}"))
            );
        }
        None if is_float(tensor.dtype) => Kind::Float,
        None => Kind::Integer,
    };
    match kind.dtype().byte_len(&tensor.shape) {
        Some(_) => Ok(kind),
        None => Err(tensor.refuse("a shape that does not overflow once decoded", tensor.layout())),
    }
}
