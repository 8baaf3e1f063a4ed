//! Finds the line of a field. That is done only when there is something to say about it.

use std::{fmt, ops::Range, sync::Arc};

use serde_saphyr::granit_parser::{Event, Parser};

/// One step of a path into an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Field(String),
    Item(usize),
}

impl From<&str> for Step {
    fn from(field: &str) -> Self {
        Self::Field(field.into())
    }
}

/// Shows a path as `spec.predicates[0]`.
pub struct Dotted<'a>(pub &'a [Step]);

impl fmt::Display for Dotted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Field(name) if position == 0 => formatter.write_str(name),
            Step::Field(name) => write!(formatter, ".{name}"),
            Step::Item(index) => write!(formatter, "[{index}]"),
        })
    }
}

#[derive(Clone, Debug)]
pub struct Origin {
    pub(super) name: Arc<str>,
    /// The whole file, and the part of it that is this object's document. Both are empty for an object of a cluster.
    pub(super) text: Arc<str>,
    pub(super) range: Range<usize>,
    /// The way to the object inside its document, if that is a List.
    pub(super) path: Vec<Step>,
}

impl Origin {
    /// For an object that is not from a file.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), text: "".into(), range: 0..0, path: Vec::new() }
    }

    pub(super) fn lines_before(&self) -> usize {
        self.text[..self.range.start].matches('\n').count()
    }

    /// `file:line` of the field at `path`, or of as much of the path as exists.
    pub fn at(&self, path: &[Step]) -> String {
        if self.range.is_empty() {
            return self.name.to_string();
        }
        let line = locate(&self.text[self.range.clone()], &[&self.path, path].concat());
        format!("{}:{}", self.name, self.lines_before() + line)
    }
}

fn locate(document: &str, path: &[Step]) -> usize {
    let events = Parser::new_from_str(document).map_while(Result::ok).map(|(event, span)| (event, span.start.line()));
    let mut events = events.filter(|(event, _)| {
        !matches!(event, Event::StreamStart | Event::DocumentStart(..) | Event::Comment(..) | Event::Anchor(..))
    });
    let Some((mut node, mut line)) = events.next() else { return 1 };
    for step in path {
        let found = match (step, &node) {
            (Step::Field(name), Event::MappingStart(..)) => field(&mut events, name),
            (Step::Item(index), Event::SequenceStart(..)) => item(&mut events, *index),
            _ => None,
        };
        let Some(found) = found else { break };
        (node, line) = found;
    }
    line
}

type Node<'a> = (Event<'a>, usize);

/// The start of the field's value, with the line of its key.
fn field<'a>(events: &mut impl Iterator<Item = Node<'a>>, name: &str) -> Option<Node<'a>> {
    loop {
        let (Event::Scalar(key, ..), line) = events.next()? else { return None };
        let (value, _) = events.next()?;
        if key == name {
            return Some((value, line));
        }
        skip(&value, events)?;
    }
}

fn item<'a>(events: &mut impl Iterator<Item = Node<'a>>, index: usize) -> Option<Node<'a>> {
    for _ in 0..index {
        skip(&events.next()?.0, events)?;
    }
    events.next()
}

/// Consumes the rest of the node that began with `start`.
fn skip<'a>(start: &Event<'a>, events: &mut impl Iterator<Item = Node<'a>>) -> Option<()> {
    let change = |event: &Event<'a>| match event {
        Event::MappingStart(..) | Event::SequenceStart(..) => 1,
        Event::MappingEnd | Event::SequenceEnd => -1,
        _ => 0,
    };
    let mut depth: i64 = change(start);
    while depth > 0 {
        depth += change(&events.next()?.0);
    }
    (depth == 0).then_some(())
}
