//! The contracts that only a scan has, and how a case file holds them.

use bitexact_api::{Case, Container, FormatError};

use crate::op::{Contract, OwnContract};

/// The name under which a second run from a reset state is saved.
const RESET: &str = "law-reset";

#[derive(Clone, Debug)]
pub(super) enum ScanContract {
    /// Each token lies within the oracle's intervals, starting from the backend's own state.
    Bounded,
    /// The same bits for the whole sequence, for pieces of these lengths, and token by token.
    Replay(Vec<usize>),
    /// The same bits on a second run from the same state.
    Rerun,
}

fn tokens(case: &Case) -> Option<usize> {
    case.inputs.get("x")?.shape().get(1).copied()
}

/// The lengths of the pieces that `splits` cuts so many tokens into. The last piece takes what is
/// left, so that the same splits serve while a failure shrinks.
pub(super) fn pieces(splits: &[usize], tokens: usize) -> Vec<usize> {
    let mut left = tokens;
    let take = |&len: &usize| {
        let len = len.min(left);
        left -= len;
        (len > 0).then_some(len)
    };
    splits.iter().chain([&tokens]).filter_map(take).collect()
}

impl OwnContract for ScanContract {
    fn has_answer(&self) -> bool {
        matches!(self, Self::Bounded)
    }

    fn pattern(&self) -> Option<&'static str> {
        matches!(self, Self::Replay(_))
            .then_some("only after a split: pieces of a sequence do not give the bits of the whole")
    }

    fn saved_in(&self, file: Container, case: &Case) -> Container {
        let replay = |file: Container, splits: &[usize]| {
            let pieces = serde_json::json!(pieces(splits, tokens(case).unwrap_or(0)));
            file.with_text("contract", "replay").with_text("splits", pieces.to_string())
        };
        match self {
            Self::Bounded => file.with_text("contract", "bounded"),
            Self::Replay(splits) => replay(file, splits),
            Self::Rerun => replay(file, &[]).with_text("law", RESET),
        }
    }
}

/// The contract that a case file names.
pub(super) fn read(file: &Container, case: &Case) -> Result<Contract, String> {
    let refuse = |key, expected| FormatError::metadata(key, expected, file.text(key)).to_string();
    let contract = match (file.text("contract"), tokens(case)) {
        (Some("bounded"), None | Some(1)) => ScanContract::Bounded,
        (Some("bounded"), Some(tokens)) => {
            return Err(format!("in.x: expected 1 token in a bounded case, found {tokens}"));
        }
        (Some("replay"), _) if file.text("law") == Some(RESET) => ScanContract::Rerun,
        (Some("replay"), tokens) => {
            let splits: Option<Vec<usize>> =
                file.text("splits").and_then(|text| serde_json::from_str(text).ok());
            let total = |splits: &[usize]| {
                splits
                    .iter()
                    .try_fold(0usize, |total, &len| total.checked_add(len).filter(|_| len > 0))
            };
            let splits = splits.filter(|splits| tokens.is_some() && total(splits) == tokens);
            let expected = "a JSON list of piece lengths that add up to the tokens";
            ScanContract::Replay(splits.ok_or_else(|| refuse("splits", expected))?)
        }
        _ => return Err(refuse("contract", "\"bounded\" or \"replay\"")),
    };
    Ok(contract.into())
}
