//! Parses an expression, after making sure that it is short and shallow enough not to overflow the stack later.

use cel::IdedExpr;
use cel::parser::PrattParser;
use cel::parser::pratt_parser::{Lexer, TokenKind};

use crate::CompileError;

pub const MAX_BYTES: usize = 16 * 1024;
pub const MAX_DEPTH: usize = 128;

pub fn parse(source: &str) -> Result<IdedExpr, CompileError> {
    if source.len() > MAX_BYTES {
        let length = source.len();
        return Err(CompileError::new(format!(
            "{length} bytes is over the limit of {MAX_BYTES}; split the expression"
        )));
    }
    if depth(source)? > MAX_DEPTH {
        return Err(CompileError::new(format!("nested more than {MAX_DEPTH} levels deep; split the expression")));
    }
    let parser = PrattParser::new()
        .max_recursion_depth(MAX_DEPTH as u16)
        .error_recovery_limit(0)
        .enable_optional_syntax(true)
        .enable_ident_escape_syntax(true)
        .enable_variadic_operator_asts(true);
    parser.parse(source).map_err(|failure| match failure.errors.iter().find(|error| error.pos.0 > 0) {
        Some(error) => syntax_error(error.pos.0, error.pos.1, &error.msg),
        None => CompileError::new(format!("syntax error: {failure}")),
    })
}

fn syntax_error(line: isize, column: isize, message: &str) -> CompileError {
    let message = message.trim_start_matches("Syntax error: ");
    CompileError::new(format!("syntax error at line {line}, column {column}: {message}"))
}

/// What has been seen inside one pair of brackets.
#[derive(Default)]
struct Level {
    conditionals: usize,
    /// The operators since the last comma, `&&` or `||`. Those three do not nest their operands, and the others do.
    chain: usize,
    /// The depth of the deepest bracketed operand of those operators.
    inner: usize,
    deepest: usize,
}

/// How deep the syntax tree can get, within a small factor. The parser's own limit misses chains such as `a + b + c`.
fn depth(source: &str) -> Result<usize, CompileError> {
    let mut lexer = Lexer::new(source);
    let mut level = Level::default();
    let mut outer = Vec::new();
    let mut deepest = 0;
    loop {
        let token = lexer.lex();
        match (token.kind, source.get(token.start..token.end).unwrap_or_default()) {
            (TokenKind::TokEnd, _) => return Ok(deepest),
            (TokenKind::TokError, _) => {
                let before = &source[..source.floor_char_boundary(token.start)];
                let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
                let message = lexer.get_error().map_or("unexpected character", |error| &error.message);
                return Err(syntax_error(before.split('\n').count() as isize, column as isize, message));
            }
            (_, "(" | "[" | "{") => {
                level.chain += 1;
                outer.push(std::mem::take(&mut level));
            }
            (_, ")" | "]" | "}") => {
                let closed = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                level.inner = level.inner.max(closed.deepest);
            }
            (_, ",") => level = Level { deepest: level.deepest, ..Level::default() },
            (_, "&&" | "||") => (level.chain, level.inner) = (0, 0),
            (_, "?") if !source[..token.start].ends_with(['.', '[']) => level.conditionals += 1,
            (_, "." | "!" | "+" | "-" | "*" | "/" | "%" | "==" | "!=" | "<" | "<=" | ">" | ">=" | "in") => {
                level.chain += 1;
            }
            _ => {}
        }
        level.deepest = level.deepest.max(level.conditionals + level.chain + level.inner);
        // Brackets that never close must count too.
        deepest = deepest.max(level.deepest + outer.len());
    }
}
