//! `string.format`, with the clauses `%s`, `%d`, `%f`, `%e`, `%b`, `%o`, `%x` and `%X`.

use super::convert::signed_exponent;
use super::time;
use crate::EvalError::{Invalid, Other, WrongTypes};
use crate::digits::digits;
use crate::value::Outcome;
use crate::value::Value::{self, *};
use crate::{Budget, types};

const MAX_PRECISION: usize = 100;

functions! { budget =>
    ".format string list<dyn> string", [Str(template), List(values)] => {
        Value::text(fill(template, &mut values.iter(), budget)?)
    };
}

/// Checks a constant template against the types of its values, by filling it with a sample of each.
pub fn check_template(template: &str, types: &[types::Type]) -> Outcome<()> {
    let sample = |found: &types::Type| match found.0 {
        "dyn" | "int" | "uint" => Int(0),
        "double" => Double(0.0),
        "bool" => Bool(false),
        "string" | "bytes" => Value::text(""),
        "list" | "map" | "null_type" | "type" | "duration" | "timestamp" => Null,
        _ => Optional(None),
    };
    let samples: Vec<_> = types.iter().map(sample).collect();
    let mut samples = samples.iter();
    fill(template, &mut samples, &mut Budget::new(Budget::PER_EVALUATION))?;
    if samples.next().is_some() { Err(Other("too many values for format")) } else { Ok(()) }
}

fn fill(template: &str, values: &mut std::slice::Iter<Value>, budget: &mut Budget) -> Outcome<String> {
    let mut out = String::new();
    let mut rest = template;
    while let Some((before, clause)) = rest.split_once('%') {
        out += before;
        if let Some(after) = clause.strip_prefix('%') {
            out.push('%');
            rest = after;
            continue;
        }
        let end = clause.find(|c: char| c != '.' && !c.is_ascii_digit()).ok_or(Invalid("format clause"))?;
        let precision = match &clause[..end] {
            "" => Some(6),
            given => given.strip_prefix('.').and_then(digits).filter(|precision| *precision <= MAX_PRECISION),
        };
        let precision = precision.ok_or(Invalid("format precision"))?;
        rest = clause[end..].strip_prefix(['s', 'd', 'f', 'e', 'b', 'o', 'x', 'X']).ok_or(Invalid("format clause"))?;
        let value = values.next().ok_or(Other("too few values for format"))?;
        let written = write(clause.as_bytes()[end], precision, value, budget)?;
        budget.charge(2 + written.len() as u64 / 4)?;
        out += &written;
    }
    Ok(out + rest)
}

fn write(verb: u8, precision: usize, value: &Value, budget: &mut Budget) -> Outcome<String> {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let whole = value.whole().unwrap_or_default();
    let sign = if whole < 0 { "-" } else { "" };
    let size = whole.unsigned_abs();
    Ok(match (verb, value, value.number()) {
        (b's', ..) | (b'd', _, Some(_)) => show(value, budget)?,
        (b'f' | b'e', _, Some(number)) if !number.is_finite() => show(value, budget)?,
        (b'f', _, Some(number)) => format!("{number:.precision$}"),
        (b'e', _, Some(number)) => signed_exponent(&format!("{number:.precision$e}")),
        (b'b', Bool(flag), _) => u8::from(*flag).to_string(),
        (b'b', Int(_) | Uint(_), _) => format!("{sign}{size:b}"),
        (b'o', Int(_) | Uint(_), _) => format!("{sign}{size:o}"),
        (b'x', Int(_) | Uint(_), _) => format!("{sign}{size:x}"),
        (b'x', Str(text), _) => hex(text.as_bytes()),
        (b'x', Bytes(bytes), _) => hex(bytes),
        (b'X', ..) => write(b'x', precision, value, budget)?.to_ascii_uppercase(),
        _ => return Err(WrongTypes("format")),
    })
}

fn show(value: &Value, budget: &mut Budget) -> Outcome<String> {
    let text = match value {
        Null => "null".to_owned(),
        Bool(flag) => flag.to_string(),
        Int(number) => number.to_string(),
        Uint(number) => number.to_string(),
        Double(number) => number.to_string().replace("inf", "Infinity"),
        Str(text) => text.to_string(),
        Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Type(name) => name.to_string(),
        Duration(nanos) => time::show_duration(*nanos),
        Timestamp(at) => format!("{at}Z"),
        List(list) => {
            let mut items = Vec::new();
            for item in list.iter() {
                items.push(show(item, budget)?);
            }
            format!("[{}]", items.join(", "))
        }
        Map(map) => {
            let mut entries = Vec::new();
            for (key, item) in map.iter() {
                entries.push([show(&key.value(), budget)?, show(item, budget)?]);
            }
            entries.sort();
            format!("{{{}}}", entries.iter().map(|entry| entry.join(": ")).collect::<Vec<_>>().join(", "))
        }
        _ => return Err(WrongTypes("format")),
    };
    budget.charge_bytes(32 + text.len())?;
    Ok(text)
}
