//! Functions on text. Positions count characters, not bytes.

use crate::Budget;
use crate::EvalError::{OutOfRange, WrongTypes};
use crate::value::Outcome;
use crate::value::Value::{self, *};

functions! { budget =>
    "size string int | .size string int", [Str(text)] => Int(length(text));
    "size bytes int | .size bytes int", [Bytes(bytes)] => Int(bytes.len() as i64);
    ".contains string string bool", [Str(text), Str(part)] => Bool(text.contains(&**part));
    ".startsWith string string bool", [Str(text), Str(part)] => Bool(text.starts_with(&**part));
    ".endsWith string string bool", [Str(text), Str(part)] => Bool(text.ends_with(&**part));
    ".lowerAscii string string", [Str(text)] => Value::text(text.to_ascii_lowercase());
    ".upperAscii string string", [Str(text)] => Value::text(text.to_ascii_uppercase());
    ".trim string string", [Str(text)] => Value::text(text.trim());
    ".reverse string string", [Str(text)] => Value::text(text.chars().rev().collect::<String>());
    "strings.quote string string", [Str(text)] => Value::text(quote(text));

    ".charAt string int string", [Str(text), Int(at)]
        => Value::text(text[offset(text, *at)?..].chars().take(1).collect::<String>());
    ".substring string int string", [Str(text), Int(start)] => Value::text(&text[offset(text, *start)?..]);
    ".substring string int int string", [Str(text), Int(start), Int(end)]
        => Value::text(text.get(offset(text, *start)?..offset(text, *end)?).ok_or(OutOfRange("index"))?);

    ".indexOf string string int", [Str(text), Str(part)] => position(text, text.find(&**part));
    ".lastIndexOf string string int", [Str(text), Str(part)] => position(text, text.rfind(&**part));
    ".indexOf string string int int", [Str(text), Str(part), Int(from)]
        => search(text, part, *from, |start| Some(start + text[start..].find(&**part)?))?;
    ".lastIndexOf string string int int", [Str(text), Str(part), Int(from)]
        => search(text, part, *from, |start| text[..text.floor_char_boundary(start + part.len())].rfind(&**part))?;

    ".replace string string string string", [Str(text), Str(old), Str(new)] => replace(text, old, new, -1, budget)?;
    ".replace string string string int string", [Str(text), Str(old), Str(new), Int(limit)]
        => replace(text, old, new, *limit, budget)?;
    ".split string string list<string>", [Str(text), Str(separator)] => split(text, separator, -1, budget)?;
    ".split string string int list<string>", [Str(text), Str(separator), Int(limit)]
        => split(text, separator, *limit, budget)?;
    ".join list<string> string", [List(items)] => join(items, "", budget)?;
    ".join list<string> string string", [List(items), Str(separator)] => join(items, separator, budget)?;
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// Where the character at `index` starts. The end of the text is a valid position.
fn offset(text: &str, index: i64) -> Outcome<usize> {
    let mut starts = text.char_indices().map(|(start, _)| start).chain([text.len()]);
    usize::try_from(index).ok().and_then(|index| starts.nth(index)).ok_or(OutOfRange("index"))
}

fn position(text: &str, offset: Option<usize>) -> Value {
    Int(offset.map_or(-1, |offset| length(&text[..offset])))
}

fn search(text: &str, part: &str, from: i64, find: impl Fn(usize) -> Option<usize>) -> Outcome {
    match from {
        0.. if part.is_empty() => Ok(Int(from.min(length(text)))),
        _ if from >= length(text) => Ok(Int(-1)),
        _ => Ok(position(text, find(offset(text, from)?))),
    }
}

/// A negative count means no limit.
pub fn count_limit(count: i64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}

fn replace(text: &str, old: &str, new: &str, limit: i64, budget: &mut Budget) -> Outcome {
    let count = text.matches(old).take(count_limit(limit)).count();
    budget.charge_bytes(count.saturating_mul(new.len() + 8))?;
    Ok(Value::text(text.replacen(old, new, count)))
}

fn split(text: &str, separator: &str, limit: i64, budget: &mut Budget) -> Outcome {
    budget.charge(2 * text.matches(separator).take(count_limit(limit)).count() as u64)?;
    Ok(match separator {
        // An empty separator also matches before the first character and after the last.
        "" => {
            let count = count_limit(limit).min(text.chars().count());
            Value::list(text.splitn(count + 1, "").skip(1).map(Value::text))
        }
        _ => Value::list(text.splitn(count_limit(limit), separator).map(Value::text)),
    })
}

fn join(items: &[Value], separator: &str, budget: &mut Budget) -> Outcome {
    budget.charge_bytes(items.len().saturating_mul(separator.len()))?;
    let parts = items.iter().map(|item| if let Str(text) = item { Ok(&**text) } else { Err(WrongTypes("join")) });
    Ok(Value::text(parts.collect::<Outcome<Vec<_>>>()?.join(separator)))
}

fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(c) {
            Some(index) => quoted.extend(['\\', char::from(b"abfnrtv\\\""[index])]),
            None => quoted.push(c),
        }
    }
    quoted + "\""
}
