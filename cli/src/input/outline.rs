//! What parsing into values forgets: the line of each field, and the order of the fields.

use serde_saphyr::granit_parser::{Event, Parser};

use super::Step;

#[derive(Debug)]
pub struct Outline {
    /// The key of a field, or the text of a list's item.
    pub key: Box<str>,
    /// Counted from 1, at the start of the document.
    pub line: usize,
    pub children: Box<[Outline]>,
}

impl Outline {
    /// The document has been parsed before, so its nesting is within the limit.
    pub(super) fn of(document: &str) -> Self {
        let events = Parser::new_from_str(document).map_while(Result::ok);
        let mut events = events.map(|(event, span)| (event, span.start.line())).filter(|(event, _)| {
            !matches!(event, Event::StreamStart | Event::DocumentStart(..) | Event::Comment(..) | Event::Anchor(..))
        });
        Self::next(&mut events).unwrap_or(Self { key: "".into(), line: 1, children: [].into() })
    }

    /// Reads one node. There is none at the end of a map or a list.
    fn next<'a>(events: &mut impl Iterator<Item = (Event<'a>, usize)>) -> Option<Self> {
        let (event, line) = events.next()?;
        let (key, children) = match event {
            Event::MappingEnd | Event::SequenceEnd => return None,
            Event::SequenceStart(..) => ("".into(), std::iter::from_fn(|| Self::next(events)).collect()),
            Event::MappingStart(..) => ("".into(), std::iter::from_fn(|| Self::field(events)).collect()),
            Event::Scalar(text, ..) => (text.into(), [].into()),
            _ => ("".into(), [].into()),
        };
        Some(Self { key, line, children })
    }

    fn field<'a>(events: &mut impl Iterator<Item = (Event<'a>, usize)>) -> Option<Self> {
        let key = Self::next(events)?;
        Some(Self { children: Self::next(events)?.children, ..key })
    }

    /// Of two fields with one key, the last counts.
    pub fn child(&self, step: &Step) -> Option<&Self> {
        match step {
            Step::Field(name) => self.children.iter().rfind(|child| *child.key == **name),
            Step::Item(index) => self.children.get(*index),
        }
    }
}
