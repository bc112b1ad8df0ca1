//! The table of docs/survey.md, from what `bitexact identify --json` prints.

use serde_json::Value;

pub(super) const HEADER: &str =
    "| Library | Op | Forms | Result | Separating input |\n|---|---|---|---|---|\n";

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An attribute as the table shows it: its value, or its name if it is a flag.
fn attribute(name: &str, value: &Value) -> String {
    match value {
        Value::String(text) if name == "static" => format!("static {text}"),
        Value::String(text) => format!("`{text}`"),
        Value::Bool(true) => name.to_owned(),
        Value::Bool(false) => format!("no {name}"),
        Value::Object(fields) => {
            let field = |(name, value): (&String, &Value)| match value {
                Value::String(text) => format!("{name}={text}"),
                other => format!("{name}={other}"),
            };
            format!("`{}`", Vec::from_iter(fields.iter().map(field)).join(" "))
        }
        other => format!("`{other}`"),
    }
}

/// The values of some attributes, such as `floor`/`even`, apart from those in `hidden`.
fn label(attrs: &Value, hidden: &[&str]) -> String {
    let all = attrs.as_object().into_iter().flatten();
    let shown = all.filter(|(name, _)| !hidden.contains(&name.as_str()));
    Vec::from_iter(shown.map(|(name, value)| attribute(name, value))).join("/")
}

/// The dialect that a finding follows or is nearest. `quant.quantize` has it in the variant.
fn dialect(finding: &Value) -> String {
    match (finding["variant"].get("dialect"), &finding["follows"]) {
        (Some(named), _) => attribute("dialect", named),
        (None, Value::Null) => label(&finding["nearest"], &[]),
        (None, follows) => label(follows, &[]),
    }
}

/// Each form once, with the dtypes that it was read to.
fn forms(variants: &[&Value]) -> String {
    let name = |variant: &Value| label(variant, &["dialect", "dtype"]);
    let form = |same: &[&Value]| {
        let dtypes = Vec::from_iter(same.iter().filter_map(|variant| variant["dtype"].as_str()));
        match dtypes.as_slice() {
            [] => name(same[0]),
            _ => format!("{} ({})", name(same[0]), dtypes.join(" ")),
        }
    };
    let same_forms = variants.chunk_by(|first, second| name(first) == name(second));
    Vec::from_iter(same_forms.map(form)).join(", ")
}

fn number(number: &Value, dtype: &Value) -> String {
    match text(dtype) {
        "U8" => text(&number["bits"]).to_owned(),
        _ => format!("{} ({})", text(&number["decimal"]), text(&number["bits"])),
    }
}

/// The elements of a shrunk input that are not zero, and the first wrong output.
fn separating_input(failure: &Value) -> String {
    let Some(wrong) = items(&failure["differences"]).first() else {
        return text(&failure["message"]).replace(['|', '\n'], " ");
    };
    let mut inputs = Vec::new();
    for input in items(&failure["inputs"]) {
        for element in items(&input["elements"]) {
            inputs.push(format!(
                "`{}{}` = {}",
                text(&input["name"]),
                element["index"],
                number(&element["value"], &input["dtype"])
            ));
        }
        if let Some(more @ 1..) = input["more"].as_u64() {
            inputs.push(format!("{more} more of `{}`", text(&input["name"])));
        }
    }
    if inputs.is_empty() {
        inputs.push("An input of zeros".to_owned());
    }
    let [actual, expected] =
        ["actual", "expected"].map(|side| number(&wrong[side], &wrong["dtype"]));
    format!(
        "{} gives `{}{}` = {actual}, not {expected}",
        inputs.join(", "),
        text(&wrong["output"]),
        wrong["index"]
    )
}

/// One row for each op and result. A deviation shows the input of its first form.
pub(super) fn rows(library: &str, findings: &Value) -> String {
    let mut table = String::new();
    for op in items(findings).chunk_by(|first, second| first["op"] == second["op"]) {
        for deviates in [false, true] {
            let chosen: Vec<&Value> =
                op.iter().filter(|finding| finding["follows"].is_null() == deviates).collect();
            // Forms share a row when they have the same dialects.
            let mut groups: Vec<(Vec<&Value>, String, &Value)> = Vec::new();
            for form in chosen.chunk_by(|first, second| first["variant"] == second["variant"]) {
                let dialects =
                    form.iter().map(|finding| dialect(finding)).collect::<Vec<_>>().join(", ");
                match groups.iter_mut().find(|group| group.1 == dialects) {
                    Some(group) => group.0.push(&form[0]["variant"]),
                    None => groups.push((vec![&form[0]["variant"]], dialects, form[0])),
                }
            }
            for (variants, dialects, first) in groups {
                let result = match (deviates, dialects.is_empty()) {
                    (false, true) => "conforms".to_owned(),
                    (false, false) => format!("conforms: {dialects}"),
                    (true, true) => "**deviates**".to_owned(),
                    (true, false) => format!("**deviates**; nearest: {dialects}"),
                };
                let input = if deviates {
                    separating_input(&first["separating_input"])
                } else {
                    String::new()
                };
                table += &format!(
                    "| {library} | `{}` | {} | {result} | {input} |\n",
                    text(&first["op"]),
                    forms(&variants)
                );
            }
        }
    }
    table
}

/// The page with one library's rows replaced, if it has the table. `order` lists every library.
pub(super) fn with_rows(page: &str, library: &str, rows: &str, order: &[&str]) -> Option<String> {
    let (before, rest) = page.split_once(HEADER)?;
    let mut lines = Vec::from_iter(rest.split_inclusive('\n'));
    let after = lines.split_off(lines.iter().take_while(|line| line.starts_with('|')).count());
    let is_of = |line: &str, library: &str| line.starts_with(&format!("| {library} "));
    lines.retain(|line| !is_of(line, library));
    lines.extend(rows.split_inclusive('\n'));
    lines.sort_by_key(|line| order.iter().position(|library| is_of(line, library)));
    Some([before, HEADER, &lines.concat(), &after.concat()].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn forms_share_a_row_only_when_their_results_are_the_same() {
        let follows = |format, overflow| json!({"op": "fp8.encode", "variant": {"format": format}, "follows": {"overflow": overflow}});
        let input = json!({"name": "x", "dtype": "F32", "elements": [{"index": [0], "value": {"decimal": "-0.0", "bits": "0x80000000"}}]});
        let wrong = json!({"output": "y", "dtype": "U8", "index": [0], "expected": {"bits": "0x00"}, "actual": {"bits": "0x80"}});
        let deviates = json!({
            "op": "fp8.encode", "variant": {"format": "d"}, "follows": null, "nearest": {"overflow": "saturate"},
            "separating_input": {"inputs": [input], "differences": [wrong]},
        });
        let findings = json!([
            follows("a", "saturate"),
            follows("b", "nonfinite"),
            follows("c", "saturate"),
            deviates,
            {"op": "quant.quantize", "variant": {"dialect": "mlx", "format": "mlx4"}, "follows": {}},
        ]);
        let expected = [
            "| it | `fp8.encode` | `a`, `c` | conforms: `saturate` |  |",
            "| it | `fp8.encode` | `b` | conforms: `nonfinite` |  |",
            "| it | `fp8.encode` | `d` | **deviates**; nearest: `saturate` | `x[0]` = -0.0 (0x80000000) gives `y[0]` = 0x80, not 0x00 |",
            "| it | `quant.quantize` | `mlx4` | conforms: `mlx` |  |",
        ];
        assert_eq!(Vec::from_iter(rows("it", &findings).lines()), expected);
    }

    #[test]
    fn a_form_is_listed_once_with_its_dtypes() {
        let variants = [
            json!({"dtype": "F32", "format": "nf4"}),
            json!({"dtype": "F16", "format": "nf4"}),
            json!({"format": {"element": "uint2", "like": "int4_row"}, "static": true}),
        ];
        let expected = "`nf4` (F32 F16), `element=uint2 like=int4_row`/static";
        assert_eq!(forms(&variants.each_ref()), expected);
    }

    #[test]
    fn only_the_rows_of_one_library_are_replaced() {
        let page = |rows| format!("before\n\n{HEADER}{rows}\n| torch 0 |\n");
        let old = page("| numpy 1 |\n| torch 1 |\n| torch 1 | more |\n| torchao 1 |\n");
        let order = ["numpy", "torch", "torchao"];
        let new = with_rows(&old, "torch", "| torch 2 |\n", &order);
        assert_eq!(new.unwrap(), page("| numpy 1 |\n| torch 2 |\n| torchao 1 |\n"));
        assert_eq!(with_rows("no table", "torch", "", &order), None);
    }
}
