//! What parsing into values loses: the line of each field, and the order of the fields.

use std::collections::HashSet;

use serde_saphyr::granit_parser::{Event, Parser};

use super::step::Step;

#[derive(Debug, Default)]
pub struct Outline {
    /// The key of a field, or the text of a list's item.
    pub key: Box<str>,
    /// Counted from 1, at the start of the text.
    pub line: usize,
    is_map: bool,
    pub children: Box<[Outline]>,
}

impl Outline {
    /// Outlines the first document of `text`, and reads no further.
    pub(super) fn of_first(text: &str) -> Self {
        Self::of_each(text).next().unwrap_or(Self { line: 1, ..Self::default() })
    }

    /// The text has been parsed before, so its nesting is within the limit.
    pub(super) fn of_each(text: &str) -> impl Iterator<Item = Self> {
        let events = Parser::new_from_str(text).map_while(Result::ok).filter(|(event, _)| is_structure(event));
        let mut events = events.map(|(event, span)| (event, span.start.line()));
        std::iter::from_fn(move || Self::read_node(&mut events))
    }

    /// `None` at the end of a map or a list.
    fn read_node<'a>(events: &mut impl Iterator<Item = (Event<'a>, usize)>) -> Option<Self> {
        let (event, line) = events.next()?;
        let mut node = Self { line, ..Self::default() };
        match event {
            Event::MappingEnd | Event::SequenceEnd => return None,
            Event::SequenceStart(..) => node.children = std::iter::from_fn(|| Self::read_node(events)).collect(),
            Event::MappingStart(..) => {
                node.is_map = true;
                node.children = std::iter::from_fn(|| Self::read_field(events)).collect();
            }
            Event::Scalar(text, ..) => node.key = text.into(),
            _ => {}
        }
        Some(node)
    }

    fn read_field<'a>(events: &mut impl Iterator<Item = (Event<'a>, usize)>) -> Option<Self> {
        let Self { key, line, .. } = Self::read_node(events)?;
        Some(Self { key, line, ..Self::read_node(events)? })
    }

    /// Of two fields with one key, the last counts.
    pub fn child(&self, step: &Step) -> Option<&Self> {
        match step {
            Step::Field(name) => self.children.iter().rfind(|child| *child.key == **name),
            Step::Item(index) => self.children.get(*index),
        }
    }

    /// The fields, at any depth, whose key an earlier field of the same map has too.
    pub(super) fn repeated_keys(&self) -> Vec<&Self> {
        let mut seen = HashSet::new();
        let mut repeated = Vec::new();
        for child in &self.children {
            // A map may merge several others.
            if self.is_map && &*child.key != "<<" && !seen.insert(&child.key) {
                repeated.push(child);
            }
            repeated.extend(child.repeated_keys());
        }
        repeated
    }
}

fn is_structure(event: &Event) -> bool {
    matches!(
        event,
        Event::Scalar(..)
            | Event::Alias(..)
            | Event::SequenceStart(..)
            | Event::SequenceEnd
            | Event::MappingStart(..)
            | Event::MappingEnd
    )
}
