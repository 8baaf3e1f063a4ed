//! Compiles a regular expression in Go's syntax. The budget is charged for the worst case before the work is done.

use regex_automata::nfa::thompson::{self, WhichCaptures, pikevm::PikeVM};
use regex_automata::util::syntax;

use crate::digits::digits;
use crate::{Budget, EvalError};

const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_NESTING: u32 = 48;
const MAX_REPEATS: u32 = 1000;
const INVALID: EvalError = EvalError::Invalid("regular expression");

#[derive(Debug)]
pub struct Pattern(pub PikeVM);

impl Pattern {
    pub fn compile(source: &str, budget: &mut Budget) -> Result<Self, EvalError> {
        budget.charge(200 + 20 * source.len() as u64)?;
        let source = translate(source).ok_or(INVALID)?;
        // Each Unicode class compiles to a large table.
        let count = |marks: &[&str]| marks.iter().map(|mark| source.matches(mark).count() as u64).sum::<u64>();
        let tables = count(&[r"\p", r"\P"]);
        budget.charge(2_000 * tables)?;
        let mut flags = source.split("(?").skip(1).filter_map(|rest| rest.split([':', ')', '<']).next());
        if flags.any(|flags| flags.contains('i')) {
            // Ignoring case visits every character of a class, which is slow for tables, negations and wide ranges.
            let wide_ranges = source.split('-').skip(1).filter(|end| end.starts_with(|c: char| c > '\u{2fff}')).count();
            budget.charge(100_000 * (tables + count(&["[:^", r"-\x{"]) + wide_ranges as u64))?;
        }
        let limits = thompson::Config::new().nfa_size_limit(Some(MAX_COMPILED_BYTES));
        let built = PikeVM::builder()
            .syntax(syntax::Config::new().nest_limit(MAX_NESTING).octal(true))
            .thompson(limits.which_captures(WhichCaptures::Implicit))
            .build(&source);
        let size = match &built {
            Ok(machine) => machine.get_nfa().memory_usage(),
            Err(error) => error.size_limit().unwrap_or_default(),
        };
        budget.charge(size as u64 / 4)?;
        built.map(Self).or(Err(INVALID))
    }
}

/// Rewrites Go's syntax as Rust's. In Go, `\d`, `\s`, `\w` and `\b` are ASCII, and more punctuation is literal.
fn translate(source: &str) -> Option<String> {
    let mut out = String::new();
    let mut rest = source;
    let mut in_class = false;
    let literal = |out: &mut String, c: char| match c {
        _ if c.is_ascii_punctuation() => out.push_str(&format!(r"\x{:02x}", u32::from(c))),
        _ => out.push(c),
    };
    while let Some(c) = take(&mut rest) {
        match c {
            '\\' => match (take(&mut rest)?, in_class) {
                (kind @ ('d' | 'w' | 's' | 'D' | 'W' | 'S'), _) => {
                    let members = match kind.to_ascii_lowercase() {
                        'd' => "0-9",
                        'w' => "0-9A-Za-z_",
                        _ => r"\t\n\f\r ",
                    };
                    match (kind, in_class) {
                        ('D', true) => out += "[:^digit:]",
                        ('W', true) => out += "[:^word:]",
                        ('S', true) => out += r"[:^space:]\v",
                        _ => out += &format!("[{}{members}]", if kind.is_ascii_uppercase() { "^" } else { "" }),
                    }
                }
                (kind @ ('b' | 'B'), false) => out += &format!(r"(?-u:\{kind})"),
                ('Q', false) => {
                    let quoted;
                    (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                    quoted.chars().for_each(|c| literal(&mut out, c));
                }
                (kind @ ('p' | 'P' | 'x'), _) if rest.starts_with('{') => {
                    let name;
                    (name, rest) = rest[1..].split_once('}')?;
                    match name.strip_prefix('^') {
                        Some(name) if kind != 'x' => {
                            out += &format!(r"\{}{{{name}}}", if kind == 'p' { 'P' } else { 'p' })
                        }
                        _ => out += &format!(r"\{kind}{{{name}}}"),
                    }
                }
                ('u' | 'U', _) => return None,
                ('1'..='9', _) if !rest.starts_with(|c: char| c.is_digit(8)) => return None,
                (c, _) if c.is_ascii_punctuation() => literal(&mut out, c),
                (c, _) => out.extend(['\\', c]),
            },
            '[' if !in_class => {
                in_class = true;
                out.push('[');
                for (mark, written) in [('^', "^"), (']', r"\]")] {
                    if let Some(after) = rest.strip_prefix(mark) {
                        rest = after;
                        out += written;
                    }
                }
            }
            '[' => match rest.strip_prefix(':').and_then(|rest| rest.split_once(":]")) {
                Some((name, after)) => {
                    out += &format!("[:{name}:]");
                    rest = after;
                }
                None => literal(&mut out, c),
            },
            ']' if in_class => {
                in_class = false;
                out.push(c);
            }
            '&' | '~' if in_class => literal(&mut out, c),
            '-' if in_class && (out.ends_with(['-', ']']) || rest.starts_with(']')) => literal(&mut out, c),
            '{' if !in_class => {
                let bounds = rest.find(|c: char| !c.is_ascii_digit() && c != ',').map(|end| rest.split_at(end));
                let counts = bounds.filter(|(_, after)| after.starts_with('}')).and_then(|(bounds, _)| {
                    let (low, high) = bounds.split_once(',').unwrap_or((bounds, ""));
                    Some(digits::<u32>(low)?.max(if high.is_empty() { 0 } else { digits(high)? }))
                });
                match counts {
                    Some(count) if count > MAX_REPEATS => return None,
                    Some(_) => out.push(c),
                    None => literal(&mut out, c),
                }
            }
            '(' if !in_class && rest.starts_with('?') => {
                let flags = rest[1..].split([':', ')', '<']).next()?;
                if flags != "P" && !flags.chars().all(|flag| "imsU-".contains(flag)) {
                    return None;
                }
                out.push(c);
            }
            _ => out.push(c),
        }
    }
    Some(out)
}

fn take(rest: &mut &str) -> Option<char> {
    let first = rest.chars().next()?;
    *rest = &rest[first.len_utf8()..];
    Some(first)
}
