//! The generated classes.

use bitexact_api::{Case, Tensor};

use super::activations::Aim;
use super::contracts::MatmulContract;
use super::setting::{Parts, Setting};
use super::{Extents, Matmul, shapes};
use crate::op::{Class, Contract, Draw, Effort, Limits, Scope, Trial};

/// A scope's settings, and the limits that their cases keep to.
#[derive(Clone)]
struct Maker {
    settings: Vec<Setting>,
    limits: Limits,
    /// The settings that share the op's budget, in all scopes.
    crowd: usize,
}

impl Maker {
    /// Each setting gets `most` turns, or as few as `least` among many. They start at different ones.
    fn class(
        &self,
        name: &str,
        [least, most]: [usize; 2],
        make: impl Fn(&Setting, &Limits, usize, &mut Draw) -> Option<Trial> + Send + Sync + 'static,
    ) -> Class {
        let each = (2 * most / self.crowd).clamp(least, most);
        let own = self.clone();
        Class::fallible(name, Effort::Seeded, each * self.settings.len(), move |draw, index| {
            let turn = if each == most { index % each } else { index };
            Ok(make(&own.settings[index / each], &own.limits, turn, draw))
        })
    }

    fn only(&self, is_kept: fn(&Setting) -> bool) -> Self {
        let mut own = self.clone();
        own.settings.retain(is_kept);
        own
    }

    fn aimed(&self, name: &str, aim: Aim) -> Class {
        self.class(name, [2, 2 * shapes::AIMED.len()], move |setting, limits, turn, draw| {
            let [m, n, k] = shapes::AIMED[turn % shapes::AIMED.len()];
            let extents = setting.fit([m, n, k.next_multiple_of(2 * setting.period())], limits)?;
            Some(setting.exact(extents, aim, draw)?.case().into())
        })
    }

    /// A class whose rows each read one column. A kernel that takes few rows gets more cases.
    fn one_hot(
        &self,
        name: &str,
        make: fn(&Setting, Extents, usize, &mut Draw) -> Option<Trial>,
    ) -> Class {
        let repeats = (256 / self.limits.bound("m").most).clamp(1, 32);
        self.class(name, [repeats, 3 * repeats], move |setting, limits, turn, draw| {
            let k = (2 * setting.period()).clamp(256, 512) + turn / repeats % 2 * setting.period();
            let extents = setting.fit([k.min(768), [8, 24][turn / repeats % 2], k], limits)?;
            make(setting, extents, turn * extents[0], draw)
        })
    }

    fn law(&self, contract: MatmulContract) -> Class {
        self.class(contract.name(), [1, 3], move |setting, limits, turn, draw| {
            // Every usual tile of rows divides 48. Rows in a tail may well be added in another order.
            let wanted = [[48, 16, 512], [48, 8, 1024], [96, 16, 256]][turn % 3];
            let parts = setting.realistic(setting.fit(wanted, limits)?, draw)?;
            Some(Trial::new(parts.case(), contract.into()))
        })
    }

    fn invalid(&self) -> Class {
        let spoilers: [fn(Case) -> Case; 3] = [
            |case| emptied(case, &["x", "x_codes"]),
            |case| emptied(case, &["codes", "blocks"]),
            |case| case.with_attr("format", "fp9_1x128").with_attr("type", "q9_9"),
        ];
        let own =
            Self { settings: self.settings.iter().take(1).cloned().collect(), ..self.clone() };
        own.class("invalid", [3, 3], move |setting, limits, turn, draw| {
            let parts = setting.exact(setting.fit([2, 8, 64], limits)?, Aim::Dense, draw)?;
            Some(Trial::new(spoilers[turn % 3](parts.case()), Contract::Refusal))
        })
    }
}

/// The case with a row of no values in place of each of these inputs that it has.
fn emptied(mut case: Case, names: &[&str]) -> Case {
    for &name in names {
        let empty =
            case.inputs.get(name).and_then(|old| Tensor::from_bytes(old.dtype(), &[1, 0], &[]));
        empty.into_iter().for_each(|empty| case.inputs.insert(name, empty));
    }
    case
}

fn trial(parts: Option<Parts>, contract: Contract) -> Option<Trial> {
    Some(Trial::new(parts?.case(), contract))
}

pub(super) fn all(op: Matmul, scope: &Scope) -> Vec<Class> {
    let settings =
        scope.settings.iter().filter_map(|attrs| Setting::new(op, attrs, scope.dtype).ok());
    let maker = Maker {
        settings: settings.collect(),
        limits: scope.limits.clone(),
        crowd: scope.settings.len().saturating_mul(scope.sharers),
    };
    let sizes = shapes::sizes();
    vec![
        maker.aimed("exact-dense", Aim::Dense),
        maker.aimed("exact-cancel", Aim::Cancel),
        maker.aimed("exact-extreme", Aim::Extreme),
        maker.one_hot("exact-onehot", |setting, extents, turn, draw| {
            trial(setting.exact(extents, Aim::OneHot(turn), draw), Contract::Oracle)
        }),
        maker.only(Setting::has_wide_range).aimed("exact-range", Aim::Range),
        maker.one_hot("bounded-readback", |setting, extents, turn, draw| {
            trial(setting.read_back(extents, turn, draw), MatmulContract::Bounded.into())
        }),
        maker.class("sizes", [14, sizes.len()], move |setting, limits, turn, draw| {
            let extents = setting.fit(sizes[turn % sizes.len()], limits)?;
            // Twins let a bias in, but would hide a mistake that both halves share.
            let aim = if setting.has_bias && draw.one_in(2) { Aim::Cancel } else { Aim::Dense };
            trial(setting.exact(extents, aim, draw), Contract::Oracle)
        }),
        maker.law(MatmulContract::RowsIndependent),
        maker.only(|setting| setting.is_batch_invariant).law(MatmulContract::BatchInvariant),
        maker.invalid(),
    ]
}
