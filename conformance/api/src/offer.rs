//! What a backend takes for one op.

use serde_json::{Value, json};

use crate::Dtype;

/// The attribute values, dtypes, shapes and special values that a kernel takes for one op. The
/// suite generates its cases inside the offer, and exits 2 if it names anything unknown.
///
/// ```
/// use bitexact_api::{Dtype, Info, Offer};
///
/// let offer = Offer::new("mx.quantize")
///     .with_attr("element", ["e4m3"])
///     .with_dtypes([Dtype::BF16])
///     .with_ranks([2])
///     .with_multiple("columns", 128)
///     .without(["subnormal"]);
/// assert_eq!(offer.as_json()["limits"]["multiple"]["columns"], 128);
/// let info = Info::new("mine", ["mx.quantize"]).with_offers([offer]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer(Value);

impl Offer {
    /// All that a backend with no offer is sent for this op, which must also be among its ops.
    pub fn new(op: &str) -> Self {
        Self(json!({"op": op}))
    }

    /// One entry of a greeting's `offers`.
    pub fn from_json(entry: Value) -> Self {
        Self(entry)
    }

    /// The entry as a greeting carries it.
    pub fn as_json(&self) -> &Value {
        &self.0
    }

    /// Takes only these values of an attribute.
    #[must_use]
    pub fn with_attr(self, name: &str, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        self.with(&["attrs", name], values.into_iter().collect())
    }

    /// Takes the main float input in these dtypes. The default is F32.
    #[must_use]
    pub fn with_dtypes(self, dtypes: impl IntoIterator<Item = Dtype>) -> Self {
        self.with(&["dtypes"], dtypes.into_iter().map(Dtype::name).collect())
    }

    /// Takes only shapes with one of these numbers of dimensions.
    #[must_use]
    pub fn with_ranks(self, ranks: impl IntoIterator<Item = usize>) -> Self {
        self.with(&["limits", "rank"], ranks.into_iter().collect())
    }

    /// Takes only multiples of `step` along an axis, such as `columns`, `rows` or `elements`.
    #[must_use]
    pub fn with_multiple(self, axis: &str, step: usize) -> Self {
        self.with(&["limits", "multiple", axis], step.into())
    }

    /// Takes no less than this along an axis.
    #[must_use]
    pub fn with_min(self, axis: &str, least: usize) -> Self {
        self.with(&["limits", "min", axis], least.into())
    }

    /// Takes no more than this along an axis.
    #[must_use]
    pub fn with_max(self, axis: &str, most: usize) -> Self {
        self.with(&["limits", "max", axis], most.into())
    }

    /// Keeps some of `nan`, `infinity`, `subnormal` and `negative-zero` out of the inputs. With
    /// the last two, a result is not judged on that point either.
    #[must_use]
    pub fn without<'a>(self, values: impl IntoIterator<Item = &'a str>) -> Self {
        self.with(&["limits", "without"], values.into_iter().collect())
    }

    fn with(mut self, path: &[&str], value: Value) -> Self {
        let mut place = &mut self.0;
        for &key in path {
            if !place.is_object() {
                *place = json!({});
            }
            place = &mut place[key];
        }
        *place = value;
        self
    }
}
