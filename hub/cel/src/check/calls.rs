//! Checks operators and calls, and picks the overloads that each can reach.

use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, operators};

use super::checker::{Checked, Checker, access, dotted_name, refuse};
use crate::library;
use crate::tree::{Access, Macro, Node};
use crate::types::{BOOL, DYN, Type, show_call};
use crate::value::{Pattern, Value};

impl Checker {
    pub(super) fn call(&mut self, call: &CallExpr) -> Checked {
        match (call.func_name.as_str(), call.target.as_deref(), &call.args[..]) {
            (operators::LOGICAL_AND, _, terms) => self.logic(false, terms),
            (operators::LOGICAL_OR, _, terms) => self.logic(true, terms),
            (operators::CONDITIONAL, _, [test, yes, no]) => self.conditional(test, yes, no),
            (name @ (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT), _, [container, key]) => {
                self.index(name, container, key)
            }
            ("optMap", Some(range), [name, body]) => self.optional_macro(Macro::OptMap, range, name, body),
            ("optFlatMap", Some(range), [name, body]) => self.optional_macro(Macro::OptFlatMap, range, name, body),
            (name, target, arguments) => self.function(name, target, arguments),
        }
    }

    fn logic(&mut self, decisive: bool, syntax: &[IdedExpr]) -> Checked {
        let mut terms = Vec::new();
        for term in syntax {
            terms.push(self.condition(term)?);
        }
        Ok((Node::Logic { decisive, terms }, BOOL))
    }

    fn conditional(&mut self, test: &IdedExpr, yes: &IdedExpr, no: &IdedExpr) -> Checked {
        let test = self.condition(test)?;
        let (yes, yes_type) = self.check(yes)?;
        let (no, no_type) = self.check(no)?;
        match yes_type.unify(&no_type) {
            Some(result) => Ok((Node::Conditional(Box::new([test, yes, no])), result)),
            None => refuse(format!("the branches of ?: must have one type, not {yes_type} and {no_type}")),
        }
    }

    fn index(&mut self, operator: &str, container: &IdedExpr, key: &IdedExpr) -> Checked {
        let container = self.check(container)?;
        let (key, key_type) = self.check(key)?;
        let mode = if operator == operators::INDEX { Access::Required } else { Access::Optional };
        access(mode, container, key, (operator != operators::OPT_SELECT).then_some(key_type))
    }

    fn function(&mut self, name: &str, target: Option<&IdedExpr>, arguments: &[IdedExpr]) -> Checked {
        // In `optional.of(x)`, what looks like a receiver is part of the name. The parser calls an operator `_+_` or
        // `@in`, and the library calls it `+` or `in`.
        let qualified = target.and_then(dotted_name).map(|prefix| format!("{prefix}.{name}"));
        let (name, target) = match &qualified {
            Some(qualified) if !library::named(qualified).is_empty() => (qualified.as_str(), None),
            _ if name.contains(char::is_alphabetic) => (name.trim_start_matches(['.', '@']), target),
            _ => (name.trim_matches('_'), target),
        };
        if library::named(name).is_empty() {
            return refuse(format!("unknown function {name:?}"));
        }
        let mut nodes = Vec::new();
        let mut types = Vec::new();
        let mut items = None;
        for syntax in target.into_iter().chain(arguments) {
            let (node, checked_type) = if let Expr::List(list) = &syntax.expr {
                let (node, list_type, item_types) = self.list(list)?;
                items = Some(item_types);
                (node, list_type)
            } else {
                items = None;
                self.check(syntax)?
            };
            nodes.push(node);
            types.push(checked_type);
        }
        let (overloads, result) = resolve(name, target.is_some(), &types)?;
        self.precompile_constant(name, &mut nodes, items)?;
        let pair = |nodes: Vec<Node>| Box::<[Node; 2]>::try_from(nodes).or_else(|_| refuse("expected one argument"));
        let node = match name {
            "scores" => Node::Scores(pair(nodes)?),
            "or" | "orValue" => Node::Fallback { unwrap: name == "orValue", parts: pair(nodes)? },
            _ => Node::Call(overloads, nodes),
        };
        Ok((node, result))
    }

    /// Compiles a constant regular expression, or checks a constant format string. If the last argument is a list
    /// literal, `items` are the types of its items.
    fn precompile_constant(&mut self, name: &str, arguments: &mut [Node], items: Option<Vec<Type>>) -> Checked<()> {
        match (name, arguments, items) {
            ("matches" | "find" | "findAll", [_, Node::Constant(constant), ..], _) => {
                let Value::Str(text) = &*constant else { return Ok(()) };
                match Pattern::compile(text, &mut self.budget) {
                    Ok(pattern) => *constant = Value::Pattern(Arc::new(pattern)),
                    Err(error) if error.is_exhausted() => return refuse("the regular expressions are too large"),
                    // For `matches`, Open Cluster Management reports a bad pattern only during evaluation.
                    Err(_) if name == "matches" => {}
                    Err(error) => return refuse(format!("{error} {text:?}")),
                }
                Ok(())
            }
            ("format", [Node::Constant(Value::Str(text)), _], Some(items)) => {
                library::check_template(text, &items).or_else(|error| refuse(format!("{error} in {text:?}")))
            }
            _ => Ok(()),
        }
    }
}

/// The overloads that accept `types`, and the type of their result.
fn resolve(name: &str, method: bool, types: &[Type]) -> Checked<(Vec<&'static library::Overload>, Type)> {
    let mut overloads = Vec::<&library::Overload>::new();
    let mut result = None;
    for overload in library::named(name).iter().filter(|overload| overload.signature.method == method) {
        let Some(checked_type) = overload.signature.apply(types) else { continue };
        result = Some(if result.is_none_or(|earlier| earlier == checked_type) { checked_type } else { DYN });
        if overloads.last().is_none_or(|last| last.body != overload.body) {
            overloads.push(overload);
        }
    }
    match (result, types) {
        (Some(result), _) => Ok((overloads, result)),
        (None, [left, right]) if name == "in" || !name.contains(char::is_alphabetic) => {
            refuse(format!("cannot compute {left} {name} {right}; convert one side, as with int() or double()"))
        }
        (None, _) => {
            let signatures = library::named(name).iter().map(|overload| &overload.signature);
            let known: Vec<_> = signatures.map(|known| show_call(name, known.method, &known.parameters)).collect();
            refuse(format!("cannot call {}; use {}", show_call(name, method, types), known.join(" or ")))
        }
    }
}
