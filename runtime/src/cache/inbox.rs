//! The queue from a shared watch to one subscriber. The watch never waits, so a slow subscriber holds up no other.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use berth_crds::key::ObjectKey;
use serde_json::value::RawValue;
use tokio::{sync::Notify, time::Instant};

use super::failure::Cause;

/// A subscriber that falls further behind loses its queue, and lists again.
pub const MAX_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub enum Message {
    /// Events follow. With `has_gap`, some before them were lost.
    Connected {
        has_gap: bool,
    },
    /// The watch has not worked since this time.
    Failing {
        cause: Cause,
        since: Instant,
    },
    Event(Arc<Event>),
}

pub struct Event {
    pub key: ObjectKey,
    pub version: u64,
    /// `None` for a deletion.
    pub object: Option<Box<RawValue>>,
}

impl Message {
    fn bytes(&self) -> usize {
        let Self::Event(event) = self else { return 0 };
        size_of::<Event>() + event.object.as_ref().map_or(0, |object| object.get().len())
    }
}

#[derive(Default)]
pub struct Inbox {
    queue: Mutex<Queue>,
    filled: Notify,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Message>,
    bytes: usize,
}

impl Inbox {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(&self, message: Message) {
        let mut queue = self.queue();
        if queue.bytes + message.bytes() > MAX_BYTES {
            *queue = Queue { messages: [Message::Connected { has_gap: true }].into(), bytes: 0 };
        }
        queue.bytes += message.bytes();
        queue.messages.push_back(message);
        self.filled.notify_one();
    }

    pub fn try_pop(&self) -> Option<Message> {
        let mut queue = self.queue();
        let message = queue.messages.pop_front()?;
        queue.bytes -= message.bytes();
        Some(message)
    }

    pub async fn pop(&self) -> Message {
        loop {
            if let Some(message) = self.try_pop() {
                return message;
            }
            self.filled.notified().await;
        }
    }
}
