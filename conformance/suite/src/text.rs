//! Making other people's text safe to show, and small helpers for our own.

use std::fmt::Write;

/// Text with each control character, line ends included, written as an escape.
pub fn one_line(text: &str) -> String {
    // These reorder what follows them, without being control characters.
    let is_direction_mark =
        |character| matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::new();
    for character in text.chars() {
        if character.is_control() || is_direction_mark(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// The same, but with the lines kept apart.
pub(crate) fn lines(text: &str) -> String {
    text.lines().map(one_line).collect::<Vec<_>>().join("\n")
}

/// Text that Markdown shows as it is, also inside a table.
pub(crate) fn markdown(text: &str) -> String {
    let mut shown = String::new();
    for character in one_line(text).chars() {
        match character {
            '<' => shown.push_str("&lt;"),
            '>' => shown.push_str("&gt;"),
            '&' => shown.push_str("&amp;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' | '@' | '!' => {
                shown.extend(['\\', character])
            }
            _ => shown.push(character),
        }
    }
    shown
}

/// A name that is safe as part of a file name, and that no program takes for an option.
pub(crate) fn slug(text: &str) -> String {
    let keep = |character: char| {
        if character.is_ascii_alphanumeric() || character == '_' { character } else { '-' }
    };
    let slug: String = text.chars().map(keep).take(48).collect();
    slug.strip_prefix('-').map(|rest| format!("_{rest}")).unwrap_or(slug)
}

/// "; did you mean X?" if a known name is close to a mistyped one, and otherwise nothing.
pub fn suggestion<'a>(mistyped: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let closeness = |name: &str| {
        let contains = name.contains(mistyped) && mistyped.len() > 2;
        strsim::normalized_damerau_levenshtein(mistyped, name) + if contains { 0.5 } else { 0.0 }
    };
    let closest = known
        .into_iter()
        .map(|name| (closeness(name), name))
        .reduce(|best, next| if next.0 > best.0 { next } else { best });
    closest
        .filter(|&(closeness, _)| closeness >= 0.5)
        .map(|(_, name)| format!("; did you mean {name}?"))
        .unwrap_or_default()
}

/// Whether a name looks like another one mistyped. Names that differ in a digit, such as `gemm_v1`
/// and `gemm_v2`, are more likely to be two things.
pub(crate) fn is_slip_of(typed: &str, name: &str) -> bool {
    let digits = |text: &str| -> String { text.chars().filter(char::is_ascii_digit).collect() };
    let distance = strsim::damerau_levenshtein(&typed.to_lowercase(), &name.to_lowercase());
    distance <= 1 + name.len() / 10 && name.len() > 3 && digits(typed) == digits(name)
}

/// "1 case", "2 cases".
pub fn counted(count: u64, noun: &str) -> String {
    let ending = if count == 1 {
        ""
    } else if noun.ends_with(['s', 'h']) {
        "es"
    } else {
        "s"
    };
    format!("{count} {noun}{ending}")
}

/// A list that is cut short if it is long, such as "a, b, c and 4 more".
pub(crate) fn some_of(items: impl IntoIterator<Item = String>) -> String {
    const SHOWN: usize = 6;
    let items: Vec<String> = items.into_iter().collect();
    match items.len().checked_sub(SHOWN) {
        Some(more @ 2..) => format!("{} and {more} more", items[..SHOWN].join(", ")),
        _ => items.join(", "),
    }
}

/// Rows with their columns lined up, two spaces apart. Colour codes take no width.
pub fn columns(rows: &[Vec<String>]) -> String {
    let width = |cell: &String| console::measure_text_width(cell);
    let mut table = String::new();
    let widest =
        |column| rows.iter().filter_map(|row| row.get(column)).map(width).max().unwrap_or(0);
    let widths: Vec<usize> =
        (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(widest).collect();
    for row in rows {
        let mut line = String::new();
        for (cell, widest) in row.iter().zip(&widths) {
            let _ = write!(line, "{cell}{}", " ".repeat(widest - width(cell) + 2));
        }
        table.push_str(line.trim_end());
        table.push('\n');
    }
    table
}
