//! Whether there is room for more work, within the server's bounds and its tenant's share of them.
//!
//! What is stored already is never refused, and neither is a job's commit or cleanup.

use std::sync::Arc;

use leasehold_model::{DEFAULT_NAME, Refusal, TaskSpec, code};
use leasehold_record::outline::Outline;

use super::Engine;
use super::ledger::Usage;
use super::task::Scheduling;

/// A bound that some work would pass.
pub(super) struct Excess {
    /// The tenant whose share it is, unless it is the whole server's.
    tenant: Option<Arc<str>>,
    measure: Measure,
    used: u64,
    more: u64,
    most: u64,
}

#[derive(Clone, Copy)]
enum Measure {
    Tasks,
    Bytes,
}

impl Measure {
    fn of(self, usage: Usage) -> u64 {
        match self {
            Self::Tasks => usage.tasks,
            Self::Bytes => usage.bytes,
        }
    }
}

fn size(bytes: u64) -> String {
    if bytes < 10 << 20 { format!("{} KiB", bytes >> 10) } else { format!("{} MiB", bytes >> 20) }
}

impl Excess {
    /// Names the bound, and how to raise it.
    pub(super) fn bound(&self) -> String {
        let (most, flag) = match self.measure {
            Measure::Tasks => (format!("{} unfinished tasks", self.most), "--max-unfinished"),
            Measure::Bytes => (format!("{} for unfinished work", size(self.most)), "--max-unfinished-bytes"),
        };
        match &self.tenant {
            Some(tenant) => format!(
                "the share of {most} that tenant {tenant:?} has: raise the server's {flag} or --tenant-share"
            ),
            None => format!("the limit of {most}: raise the server's {flag}"),
        }
    }

    /// Says how much is used, and names the bound and the remedies.
    pub(super) fn describe(&self) -> String {
        let (used, more, bound) = (self.used, self.more, self.bound());
        match self.measure {
            Measure::Tasks if more > self.most => {
                format!("{more} tasks at once would pass {bound}, or submit fewer at a time")
            }
            Measure::Tasks => format!(
                "{used} tasks are unfinished or about to be made, and {more} more would pass {bound}, or wait for some to finish"
            ),
            Measure::Bytes => format!(
                "the scheduler would need {} of memory, which is past {bound}, \
                 wait for some work to finish, or use fewer different queues, labels and limits",
                size(used + more)
            ),
        }
    }
}

impl From<Excess> for Refusal {
    fn from(excess: Excess) -> Self {
        Self::new(code::OVERLOADED, excess.describe())
    }
}

impl Engine {
    /// Checks that the server and a tenant may each have `more` than they use.
    fn fits(&self, tenant: &Arc<str>, used: (Usage, Usage), more: Usage) -> Result<(), Excess> {
        // A profile is charged before this check, so bytes count even where `more` has none.
        let measures: &[_] =
            if more.tasks > 0 { &[Measure::Tasks, Measure::Bytes] } else { &[Measure::Bytes] };
        self.fits_measures(tenant, used, more, measures)
    }

    fn fits_measures(
        &self,
        tenant: &Arc<str>,
        (all, own): (Usage, Usage),
        more: Usage,
        measures: &[Measure],
    ) -> Result<(), Excess> {
        let bounds = Usage {
            tasks: self.settings.max_unfinished,
            bytes: self.settings.max_unfinished_bytes,
            ..Usage::default()
        };
        // On a server that does not use tenants, this one has all the work.
        let percent = if &**tenant == DEFAULT_NAME { 100 } else { self.settings.tenant_share.min(100) };
        // Errors cannot be refused, so they hold back only the tenant that has them.
        let own = Usage { bytes: own.bytes + own.errors, ..own };
        for (tenant, used, percent) in [(None, all, 100), (Some(tenant), own, percent)] {
            for &measure in measures {
                let most = (u128::from(measure.of(bounds)) * u128::from(percent)).div_ceil(100) as u64;
                let (used, more) = (measure.of(used), measure.of(more));
                if used + more > most {
                    return Err(Excess { tenant: tenant.cloned(), measure, used, more, most });
                }
            }
        }
        Ok(())
    }

    /// Checks that there is room now for more of a tenant's work.
    pub(super) fn has_room(&self, tenant: &Arc<str>, more: Usage) -> Result<(), Excess> {
        self.fits(tenant, (self.ledger.total(), self.ledger.usage(tenant)), more)
    }

    /// Checks that there would be room for more, if memory had nothing else than `staying` of the tenant's.
    pub(super) fn could_have_room(
        &self,
        tenant: &Arc<str>,
        staying: Usage,
        more: Usage,
    ) -> Result<(), Excess> {
        self.fits(tenant, (staying, staying), more)
    }

    /// Whether what is in memory is within the bounds, leaving aside some of the server's and some of a tenant's.
    pub(super) fn is_within_bounds(&self, tenant: &Arc<str>, of_all: Usage, of_own: Usage) -> bool {
        let rest = (self.ledger.total() - of_all, self.ledger.usage(tenant) - of_own);
        self.fits_measures(tenant, rest, Usage::default(), &[Measure::Tasks, Measure::Bytes]).is_ok()
    }

    /// Whether nothing is ready or running that could make room under a bound.
    pub(super) fn is_at_a_standstill(&self, excess: &Excess) -> bool {
        let usage = excess.tenant.as_ref().map_or(self.ledger.total(), |tenant| self.ledger.usage(tenant));
        usage.moving == 0 && !self.is_reloading()
    }

    /// Like [`has_room`](Self::has_room), for new work. That must leave the room for which a fan-out of its
    /// tenant waits, and `besides` for the other tenants in the same request.
    pub(super) fn admits(&self, tenant: &Arc<str>, more: Usage, besides: Usage) -> Result<(), Excess> {
        let awaited = self.awaited_room(tenant);
        self.fits(
            tenant,
            (self.ledger.total() + awaited + besides, self.ledger.usage(tenant) + awaited),
            more,
        )
    }

    /// Admits tasks, all or none, and returns how each is scheduled. The caller creates them all.
    pub(super) fn admit_tasks<'a>(
        &mut self,
        specs: impl Iterator<Item = &'a TaskSpec>,
    ) -> Result<Vec<Scheduling>, Refusal> {
        let tasks: Vec<Scheduling> = specs.map(|spec| Scheduling::acquire(spec, &mut self.ledger)).collect();
        let mut by_tenant: Vec<&Scheduling> = tasks.iter().collect();
        by_tenant.sort_by_key(|task| &task.profile.tenant);
        let mut besides = Usage::default();
        for own in by_tenant.chunk_by(|a, b| a.profile.tenant == b.profile.tenant) {
            let more = own.iter().fold(Usage::default(), |sum, task| sum + task.usage(false));
            if let Err(excess) = self.admits(&own[0].profile.tenant, more, besides) {
                self.release_all(&tasks);
                return Err(excess.into());
            }
            besides = besides + more;
        }
        Ok(tasks)
    }

    /// Admits an outline, and returns how each of its briefs is scheduled. Given those, `more` says what
    /// else its job is about to be charged.
    pub(super) fn admit_outline(
        &mut self,
        outline: &Outline,
        more: impl FnOnce(&[Scheduling]) -> Usage,
    ) -> Result<Vec<Scheduling>, Refusal> {
        let tenant: Arc<str> = outline.tenant().into();
        let mut briefs = Vec::with_capacity(outline.briefs.len());
        // With large defaults the profiles alone can be past the bounds many times over, so stop early.
        let verdict = (0..outline.briefs.len() as u32).try_for_each(|brief| {
            briefs.push(Scheduling::acquire(&outline.brief(brief), &mut self.ledger));
            self.has_room(&tenant, Usage::default())
        });
        match verdict.and_then(|()| self.admits(&tenant, more(&briefs), Usage::default())) {
            Ok(()) => Ok(briefs),
            Err(excess) => {
                self.release_all(&briefs);
                Err(excess.into())
            }
        }
    }

    pub(super) fn release_all(&mut self, schedulings: &[Scheduling]) {
        schedulings.iter().for_each(|scheduling| self.ledger.release(&scheduling.profile));
    }
}
