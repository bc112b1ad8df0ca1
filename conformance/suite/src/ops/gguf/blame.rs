//! Saying which field of a block went wrong, as in "sub-scale 5, bit 4".

use std::collections::BTreeSet;

use bitexact_oracle::gguf::{Block, Field, Role, Type};

use super::quantize::Quantize;
use super::stored_type;
use crate::compare::differences;
use crate::judge::{Failed, Kind, Verdict};
use crate::op::Op;
use crate::op::floats::widened;

/// The wrong blocks that an explanation has to fit.
const EXAMINED: usize = 64;

/// An item that a kernel read or wrote with other bits than the right ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Change {
    role: Role,
    item: usize,
    right: u32,
    wrong: u32,
}

/// The verdict, with one more line in the message of a failure.
pub(super) fn with_detail(verdict: Verdict, detail: fn(&Failed) -> Option<String>) -> Verdict {
    let Verdict::Failed(mut failed) = verdict else { return verdict };
    if let Some(line) = detail(&failed) {
        failed.mismatch.message += &format!("\n{line}");
    }
    Verdict::Failed(failed)
}

fn label(field: &Field, item: usize) -> String {
    match field.count {
        1 => field.role.name().to_owned(),
        _ => format!("{} {item}", field.role.name()),
    }
}

/// An item's bits, and the number that they stand for if that is another.
fn shown(field: &Field, bits: u32) -> String {
    match field.encoding.number(bits) {
        number if number == bits as f32 => bits.to_string(),
        number => format!("{bits:#X} ({number:?})"),
    }
}

/// The items that a dequantiser's first wrong value is made from.
pub(super) fn sources_of_first_value(failed: &Failed) -> Option<String> {
    let stored = stored_type(&failed.trial.case).ok()?;
    let first = failed.mismatch.places.first()?.index;
    let (block, index) = (first / stored.block_values(), first % stored.block_values());
    let blocks = failed.trial.case.input::<u8>("blocks").ok()?;
    let bytes = blocks.chunks(stored.block_bytes()).nth(block)?;
    let source = |field: &Field| {
        let item = stored.item_of(field, index);
        format!("{} = {}", label(field, item), shown(field, field.read(bytes, item)))
    };
    let sources = Vec::from_iter(stored.fields().iter().map(source));
    Some(format!("value {index} of block {block} is made from {}", sources.join(", ")))
}

fn is_same(first: f32, second: f32) -> bool {
    first.to_bits() == second.to_bits() || first.is_nan() && second.is_nan()
}

/// A block that a dequantiser got wrong.
struct WrongBlock<'a> {
    stored: Type,
    bytes: &'a [u8],
    got: &'a [f32],
}

impl WrongBlock<'_> {
    fn gives(&self, block: &Block, indices: &[usize]) -> bool {
        indices.iter().all(|&index| is_same(self.stored.value(block, index), self.got[index]))
    }

    /// The fewest flipped bits in one item of each of `fields` that give the kernel's values.
    fn explain_item(
        &self,
        fields: &[&Field],
        item: usize,
        indices: &[usize],
    ) -> Option<Vec<Change>> {
        let changes = |mut flips: u32| {
            fields.iter().map(move |field| {
                let right = field.read(self.bytes, item);
                let wrong = right ^ (flips % (1 << field.width()));
                flips >>= field.width();
                Change { role: field.role, item, right, wrong }
            })
        };
        let mut block = self.stored.unpack(self.bytes);
        let fits = |flips: &u32| {
            for (field, change) in fields.iter().zip(changes(*flips)) {
                block[field.role][item] = field.encoding.number(change.wrong);
            }
            self.gives(&block, indices)
        };
        let width: usize = fields.iter().map(|field| field.width()).sum();
        let flips = (1..1 << width).filter(fits).min_by_key(|flips| flips.count_ones())?;
        Some(changes(flips).filter(|change| change.right != change.wrong).collect())
    }

    /// How the kernel read `fields`, if it read all the others rightly.
    fn explain(&self, fields: &[&Field]) -> Option<Vec<Change>> {
        let mut indices_by_item = vec![Vec::new(); fields[0].count];
        for index in 0..self.got.len() {
            indices_by_item[self.stored.item_of(fields[0], index)].push(index);
        }
        let right = self.stored.unpack(self.bytes);
        let mut changes = Vec::new();
        for (item, indices) in indices_by_item.iter().enumerate() {
            if !self.gives(&right, indices) {
                changes.extend(self.explain_item(fields, item, indices)?);
            }
        }
        Some(changes)
    }
}

/// The fields that a dequantiser misreads, if one account of its wrong blocks is the simplest.
pub(super) fn misread_fields(failed: &Failed) -> Option<Vec<String>> {
    let stored = stored_type(&failed.trial.case).ok()?;
    let outputs = failed.expected.as_ref().zip(failed.got.as_ref());
    let (expected, got) = outputs.filter(|_| failed.kind == Kind::WrongValues)?;
    let blocks = failed.trial.case.input::<u8>("blocks").ok()?;
    let expected = expected.get("values")?.values::<f32>()?.chunks(stored.block_values());
    let got = got.get("values")?.values::<f32>()?.chunks(stored.block_values());
    let wrong_blocks: Vec<WrongBlock<'_>> = (blocks.chunks(stored.block_bytes()))
        .zip(expected.zip(got))
        .filter(|(_, (expected, got))| !expected.iter().zip(*got).all(|(&a, &b)| is_same(a, b)))
        .map(|(bytes, (_, got))| WrongBlock { stored, bytes, got })
        .take(EXAMINED)
        .collect();

    let mut suspects = Vec::from_iter(stored.fields().iter().map(|field| vec![field]));
    // These two are packed together, so they tend to go wrong together.
    let packed_together = stored.field(Role::SubScale).zip(stored.field(Role::SubMinimum));
    suspects.extend(packed_together.map(|(scales, minimums)| vec![scales, minimums]));
    let account = |fields: &Vec<&Field>| {
        let changes = wrong_blocks.iter().map(|block| block.explain(fields));
        Some(changes.collect::<Option<Vec<_>>>()?.concat())
    };
    let accounts = Vec::from_iter(suspects.iter().filter_map(account));
    let simplest = accounts.iter().min_by_key(|changes| changes.len())?;
    let has_rival = accounts.iter().any(|other| other.len() == simplest.len() && other != simplest);
    let phrases = phrases(stored, simplest, ["read", "misread"]);
    (!has_rival).then(|| phrases.map(|phrase| format!("as if {phrase}")).collect())
}

/// The wrong items in a quantiser's first wrong blocks, each with its block and field.
fn miswritten(failed: &Failed, most: usize) -> Option<Vec<(usize, &'static Field, Change)>> {
    let stored = stored_type(&failed.trial.case).ok()?;
    let size = stored.block_bytes();
    let outputs = failed.expected.as_ref().zip(failed.got.as_ref());
    let (expected, got) = outputs.filter(|_| failed.kind == Kind::WrongValues)?;
    let (expected, got) = (expected.get("blocks")?, got.get("blocks")?);
    let case = widened(&Quantize, &failed.trial.case);
    let wrong =
        differences("blocks", expected, got).filter(|each| !Quantize.tolerates(&case, each));
    let wrong_bytes = BTreeSet::from_iter(wrong.map(|each| each.index).take(most * size));
    let blocks = BTreeSet::from_iter(wrong_bytes.iter().map(|byte| byte / size));
    let mut changes = Vec::new();
    for block in blocks.into_iter().take(most) {
        let start = block * size;
        for field in stored.fields() {
            for item in 0..field.count {
                let [right, wrong] =
                    [expected, got].map(|all| field.read(&all.bytes()[start..], item));
                let is_judged = |place: usize| wrong_bytes.contains(&(start + place / 8));
                if right != wrong && field.places(item).any(is_judged) {
                    changes.push((block, field, Change { role: field.role, item, right, wrong }));
                }
            }
        }
    }
    Some(changes)
}

/// The first item that a quantiser wrote wrongly.
pub(super) fn first_wrong_item(failed: &Failed) -> Option<String> {
    let &(block, field, change) = miswritten(failed, 1)?.first()?;
    Some(format!(
        "{} of block {block} is {}, not {}",
        label(field, change.item),
        shown(field, change.wrong),
        shown(field, change.right)
    ))
}

/// The fields that a quantiser writes wrongly.
pub(super) fn miswritten_fields(failed: &Failed) -> Option<Vec<String>> {
    let stored = stored_type(&failed.trial.case).ok()?;
    let changes = miswritten(failed, EXAMINED)?;
    let changes = Vec::from_iter(changes.into_iter().map(|(_, _, change)| change));
    let phrases = phrases(stored, &changes, ["written", "wrong"]);
    Some(phrases.map(|phrase| format!("in the first wrong blocks, {phrase}")).collect())
}

/// For each field that has changes, its items and bits, and what became of them.
fn phrases(
    stored: Type,
    changes: &[Change],
    [done, done_wrongly]: [&str; 2],
) -> impl Iterator<Item = String> {
    stored.fields().iter().filter_map(move |field| {
        let (mut items, mut cleared, mut set) = (BTreeSet::new(), 0, 0);
        for change in changes.iter().filter(|change| change.role == field.role) {
            items.insert(change.item);
            cleared |= change.right & !change.wrong;
            set |= change.wrong & !change.right;
        }
        let outcome = match (cleared, set) {
            (0, 0) => return None,
            (_, 0) => format!("{done} as 0"),
            (0, _) => format!("{done} as 1"),
            _ => done_wrongly.to_owned(),
        };
        let name = field.role.name();
        let subject = match items.len() {
            _ if field.count == 1 => format!("the {name}"),
            count if count == field.count => format!("every {name}"),
            _ => listed(name, &Vec::from_iter(items)),
        };
        let bits = Vec::from_iter((0..field.width()).filter(|bit| (cleared | set) >> bit & 1 == 1));
        let verb = if bits.len() == 1 { "is" } else { "are" };
        Some(format!("{subject}, {} {verb} {outcome}", listed("bit", &bits)))
    })
}

/// Some numbered things, as in `bit 4`, `bits 4 and 5` or `codes 0 to 15 and 32 to 47`.
fn listed(name: &str, numbers: &[usize]) -> String {
    let plural = format!("{name}s").replace("indexs", "indices");
    let mut runs = Vec::new();
    for run in numbers.chunk_by(|first, next| first + 1 == *next) {
        match run {
            [first, _, .., last] => runs.push(format!("{first} to {last}")),
            _ => runs.extend(run.iter().map(usize::to_string)),
        }
    }
    match (numbers, runs.as_slice()) {
        ([only], _) => format!("{name} {only}"),
        ([first, .., last], _) if runs.len() > 4 => {
            format!("{} {plural} from {first} to {last}", numbers.len())
        }
        (_, [others @ .., last]) if !others.is_empty() => {
            format!("{plural} {} and {last}", others.join(", "))
        }
        _ => format!("{plural} {}", runs.concat()),
    }
}
