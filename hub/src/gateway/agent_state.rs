//! The newest state that an agent has sent. It is kept encoded, which takes a tenth of the memory.

use std::marker::PhantomData;

use berth_proto::v1;
use prost::Message;
use tonic::Status;

#[derive(Default)]
pub struct Encoded<T>(Option<Box<[u8]>>, PhantomData<T>);

impl<T: Message + Default> Encoded<T> {
    /// `None` until the agent has sent this part.
    pub fn get(&self) -> Option<T> {
        T::decode(self.0.as_deref()?).ok()
    }

    /// Returns whether there was a new one.
    fn update(&mut self, new: Option<T>) -> bool {
        new.map(|new| self.0 = Some(new.encode_to_vec().into())).is_some()
    }
}

#[derive(Default)]
pub struct AgentState {
    pub health: Encoded<v1::Health>,
    pub inventory: Encoded<v1::Inventory>,
    pub report: Encoded<v1::Report>,
    pub room: Encoded<v1::Room>,
    pub guests: Encoded<v1::GuestReports>,
}

impl AgentState {
    /// Gives a message that has changes to the report the whole report.
    pub fn complete(&self, message: &mut v1::AgentState) -> Result<(), Status> {
        if let Some(changes) = message.report_changes.take() {
            message.report = Some(berth_proto::apply_report_changes(self.report.get().unwrap_or_default(), &changes)?);
        }
        Ok(())
    }

    /// Returns whether the message has any part of the state.
    pub fn update(&mut self, message: v1::AgentState) -> bool {
        self.health.update(message.health)
            | self.inventory.update(message.inventory)
            | self.report.update(message.report)
            | self.room.update(message.room)
            | self.guests.update(message.guests)
    }
}
