//! The simulator's store as a further kind of store, so that the two cannot drift apart.

use std::cell::RefCell;

use leasehold_engine::{StoreCall, StoreFault, StoreReply};
use leasehold_record::{Batch, Epoch, Found, Lookup, Recovery, ReloadPage, Seat};
use leasehold_store::{Result, Store, StoreError};

/// The units in a step of the reload. It is small, so that a reload has many steps.
const PAGE: usize = 7;

/// The part of [`Store`] that the simulator has too.
pub trait EngineCalls {
    async fn observe(&self, url: &str) -> Result<Seat>;
    async fn register(&self, seen: &Seat, url: &str) -> Result<Epoch>;
    async fn beat(&self, epoch: Epoch) -> Result<()>;
    async fn resign(&self, epoch: Option<Epoch>, url: &str) -> Result<()>;
    async fn commit(&self, epoch: Epoch, batch: Batch) -> Result<()>;
    async fn recover(&self) -> Result<Recovery>;
    async fn reload_tasks(&self, after: u64, last: u64) -> Result<ReloadPage>;
    async fn reload_jobs(&self, after: u64, last: u64) -> Result<ReloadPage>;
    async fn lookup(&self, lookup: Lookup) -> Result<Found>;
}

#[derive(Default)]
pub struct Simulated(RefCell<leasehold_sim::Store>);

impl Simulated {
    fn call(&self, url: &str, call: StoreCall) -> Result<StoreReply> {
        match self.0.borrow_mut().call(url, call, PAGE, Default::default()) {
            Ok((_, Some(commit))) if !commit.flaws.is_empty() => panic!("{:?}", commit.flaws),
            Ok((reply, _)) => Ok(reply),
            Err(StoreFault::Deposed) => Err(StoreError::Deposed),
            Err(fault) => panic!("{fault:?}"),
        }
    }
}

/// Implements each call for both: its signature, then the simulator's URL, call, reply and answer.
macro_rules! calls {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $output:ty {
        $url:expr, $call:expr, $reply:pat => $answer:expr
    })*) => {
        impl EngineCalls for dyn Store {
            $(async fn $name(&self, $($argument: $kind),*) -> Result<$output> {
                Store::$name(self, $($argument),*).await
            })*
        }

        impl EngineCalls for Simulated {
            $(async fn $name(&self, $($argument: $kind),*) -> Result<$output> {
                let $reply = self.call($url, $call)? else { panic!("the reply is of another kind") };
                Ok($answer)
            })*
        }
    };
}

calls! {
    observe(url: &str) -> Seat { url, StoreCall::Observe, StoreReply::Seat(seat) => seat }
    register(seen: &Seat, url: &str) -> Epoch {
        url, StoreCall::Register(seen.clone()), StoreReply::Registered(epoch) => epoch
    }
    beat(epoch: Epoch) -> () { "", StoreCall::Beat(epoch), StoreReply::Done => () }
    resign(epoch: Option<Epoch>, url: &str) -> () { url, StoreCall::Resign(epoch), StoreReply::Done => () }
    commit(epoch: Epoch, batch: Batch) -> () { "", StoreCall::Commit(epoch, batch), StoreReply::Done => () }
    recover() -> Recovery { "", StoreCall::Recover, StoreReply::Recovery(recovery) => recovery }
    reload_tasks(after: u64, last: u64) -> ReloadPage {
        "", StoreCall::ReloadTasks { after, last }, StoreReply::Page(page) => page
    }
    reload_jobs(after: u64, last: u64) -> ReloadPage {
        "", StoreCall::ReloadJobs { after, last }, StoreReply::Page(page) => page
    }
    lookup(lookup: Lookup) -> Found { "", StoreCall::Lookup(lookup), StoreReply::Found(found) => found }
}
