//! One attempt's way through its task's program, as a model of a handler and its verbs.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::{Failure, Json, Refusal, Saved, SavedKind, TaskId, TaskState, Timestamp, Token, code};
use leasehold_wire::{Answer, Ending, Note, Verb, Wait};

use super::{Op, Program};
use crate::blobs::tree_made_by;
use crate::env::{Cue, Env, trace};
use crate::facts::Fact;
use crate::runs::RunId;

/// The longest sleep that keeps its slot.
const IN_PLACE: Duration = Duration::from_secs(2);

/// The value of every step, checkpoint and event: the attempt that made it, and the number of its note.
pub type Stamp = (u32, u64);

/// What an attempt asks of its worker.
pub enum Act {
    /// A note, with its number.
    Note(u64, Note),
    /// A call, with the attempt's own number for it.
    Call(u64, Verb),
}

enum Next {
    Load {
        after: u32,
    },
    /// The op at this position.
    Op(usize),
    /// That op is a step whose work is done.
    SaveStep(usize),
}

enum Awaited {
    Nothing,
    Time(Duration),
    Confirmation,
    Answer(u64),
    /// It has lost its lease or is about to end, and does no more.
    End,
}

pub struct Performance {
    program: Program,
    saves_files: bool,
    next: Next,
    awaited: Awaited,
    /// What it has loaded, and saved since.
    pub saved: BTreeMap<String, Saved>,
    pub notes: Vec<Note>,
    /// How many of those its worker has confirmed.
    pub confirmed: usize,
    /// Whether a server has refused one of them.
    pub was_refused: bool,
    calls: u64,
}

/// What comes of an op.
enum Turn {
    Done,
    Work(Duration),
    WaitInPlace(Duration),
    Note(Note, Next),
    Call(Verb),
    End(Ending),
}

impl Performance {
    pub(super) fn new(program: Program, has_saved: bool, saves_files: bool) -> Self {
        Self {
            program,
            saves_files,
            next: if has_saved { Next::Load { after: 0 } } else { Next::Op(0) },
            awaited: Awaited::Nothing,
            saved: BTreeMap::new(),
            notes: Vec::new(),
            confirmed: 0,
            was_refused: false,
            calls: 0,
        }
    }

    pub fn is_loading(&self) -> bool {
        matches!(self.next, Next::Load { .. })
    }

    fn children(&self, before: usize) -> Vec<TaskId> {
        self.program[..before].iter().filter_map(|(name, _)| self.saved.get(name)?.child).collect()
    }

    fn stamp(&self, token: Token) -> Json {
        let stamp: Stamp = (token.attempt, self.notes.len() as u64 + 1);
        Json::from_value(&stamp).expect("a pair of numbers is JSON")
    }

    fn save(&self, token: Token, name: &str, kind: SavedKind, now: Timestamp) -> Saved {
        Saved::new(name.into(), kind, token.attempt, now).with_value(Some(self.stamp(token)))
    }

    fn turn(&self, position: usize, token: Token, now: Timestamp, postpones: bool) -> Turn {
        let (name, op) = &self.program[position];
        let (saved, next) = (self.saved.get(name), Next::Op(position + 1));
        match (op, saved) {
            (&Op::Step(length), None) => Turn::Work(length),
            (Op::Checkpoint, _) => {
                let mut checkpoint = self.save(token, "checkpoint", SavedKind::Value, now);
                checkpoint.files = self.saves_files.then(|| tree_made_by(token, self.notes.len() + 1));
                Turn::Note(Note::Save(checkpoint), next)
            }
            (Op::Emit, _) => Turn::Note(Note::Emit(self.stamp(token)), next),
            (&Op::Sleep(length), None) => {
                let mut sleep = self.save(token, name, SavedKind::Sleep, now);
                sleep.until = Some(now + length);
                Turn::Note(Note::Save(sleep), Next::Op(position))
            }
            (Op::Sleep(_), Some(&Saved { until: Some(until), .. })) if until > now => {
                match until.since(now) {
                    left if left <= IN_PLACE => Turn::WaitInPlace(left),
                    _ => {
                        Turn::End(Ending::Suspended(Box::new(Wait { until: Some(until), ..Wait::default() })))
                    }
                }
            }
            (Op::Receive { topics, timeout }, None | Some(Saved { kind: SavedKind::Receiving, .. })) => {
                Turn::Call(Verb::Receive {
                    name: name.clone(),
                    topics: topics.clone(),
                    timeout: *timeout,
                    wait_ms: 0,
                })
            }
            (Op::Spawn(task), None) => Turn::Call(Verb::Spawn { name: name.clone(), task: task.clone() }),
            (Op::Join, _) => Turn::Call(Verb::Join { children: self.children(position), wait_ms: 0 }),
            (&Op::Postpone(after), _) if postpones => {
                Turn::End(Ending::Postponed { after, message: String::new() })
            }
            _ => Turn::Done,
        }
    }

    /// What to wait for when the op at this position is pending. Of three children, it waits for only two at first.
    fn wait(&self, position: usize, until: Option<Timestamp>, children: Vec<TaskId>) -> Wait {
        match &self.program[position].1 {
            Op::Receive { topics, .. } => Wait { until, topics: topics.clone(), ..Wait::default() },
            _ => Wait { spare: u32::from(children.len() > 2), children, ..Wait::default() },
        }
    }
}

impl Env {
    /// Lets an attempt go on, and gives what it asks of its worker. It is due at each [`Cue::Proceed`].
    pub fn proceed(&mut self, id: RunId) -> Option<Act> {
        let postpones = self.is_stormy() && self.dice.percent(50);
        let (now, run) = (self.now, &self.runs[id]);
        let (token, party) = (run.token(), run.party);
        let wall = run.grant.situation.now.expect("a grant has the time") + (now - run.started_at);
        let own = self.runs.performance(token)?;
        match own.awaited {
            Awaited::Nothing => {}
            Awaited::Time(at) if at <= now => {}
            Awaited::Confirmation if own.confirmed == own.notes.len() => {}
            _ => return None,
        }
        loop {
            let turn = match own.next {
                Next::Load { after } => Turn::Call(Verb::Load { after }),
                Next::Op(position) if position == own.program.len() => {
                    own.awaited = Awaited::End;
                    self.finish_run(id, None);
                    return None;
                }
                Next::Op(position) => own.turn(position, token, wall, postpones),
                Next::SaveStep(position) => {
                    let step = own.save(token, &own.program[position].0, SavedKind::Step, wall);
                    Turn::Note(Note::Save(step), Next::Op(position + 1))
                }
            };
            let pause = match (turn, &own.next) {
                (Turn::Done, &Next::Op(position)) => {
                    own.next = Next::Op(position + 1);
                    continue;
                }
                (Turn::Work(length), &Next::Op(position)) => {
                    own.next = Next::SaveStep(position);
                    length
                }
                (Turn::WaitInPlace(length), _) => length,
                (Turn::Note(note, next), _) => {
                    if let Note::Save(saved) = &note {
                        own.saved.insert(saved.name.clone(), saved.clone());
                    }
                    // An event does not wait for its confirmation.
                    let is_event = matches!(note, Note::Emit(_));
                    own.notes.push(note.clone());
                    (own.next, own.awaited) =
                        (next, if is_event { Awaited::Nothing } else { Awaited::Confirmation });
                    let number = own.notes.len() as u64;
                    if is_event {
                        self.cue(party, Duration::ZERO, Cue::Proceed(id));
                    }
                    return Some(Act::Note(number, note));
                }
                (Turn::Call(verb), _) => {
                    own.calls += 1;
                    own.awaited = Awaited::Answer(own.calls);
                    return Some(Act::Call(own.calls, verb));
                }
                (Turn::End(ending), _) => {
                    own.awaited = Awaited::End;
                    self.finish_run(id, Some(ending));
                    return None;
                }
                (Turn::Done | Turn::Work(_), _) => unreachable!("only an op is done or begun"),
            };
            own.awaited = Awaited::Time(now + pause);
            self.cue(party, pause, Cue::Proceed(id));
            return None;
        }
    }

    /// Tells an attempt that its notes up to this one are confirmed.
    pub fn confirm_notes(&mut self, token: Token, last: u64) {
        if let Some(own) = self.runs.performance(token) {
            own.confirmed = own.confirmed.max(last as usize);
            self.rouse(token, Duration::ZERO);
        }
    }

    /// Tells an attempt that its notes will not be stored.
    pub fn refuse_notes(&mut self, token: Token, refusal: Refusal) {
        self.runs.note_refusal(token);
        self.give_up(token, refusal);
    }

    fn give_up(&mut self, token: Token, refusal: Refusal) {
        let (Some(id), Some(own)) = (self.runs.id_of(token), self.runs.performance(token)) else { return };
        own.awaited = Awaited::End;
        // Without its lease it waits to be stopped.
        if refusal.code != code::LEASE_LOST {
            let error = Failure::new(refusal.code, refusal.message);
            self.finish_run(id, Some(Ending::Failed { error, exit_code: None, retry: true }));
        }
    }

    fn rouse(&mut self, token: Token, after: Duration) {
        if let Some(id) = self.runs.id_of(token) {
            self.cue(self.runs[id].party, after, Cue::Proceed(id));
        }
    }

    /// Gives an attempt the answer to its call of this number.
    pub fn answer_call(&mut self, token: Token, call: u64, answer: Result<Answer, Refusal>) {
        let (now, stays, is_strict) = (self.now, self.dice.percent(30), self.dice.percent(50));
        let pause = self.dice.span(1..=1000);
        let (Some(id), Some(own)) = (self.runs.id_of(token), self.runs.performance(token)) else { return };
        if !matches!(own.awaited, Awaited::Answer(awaited) if awaited == call) {
            return;
        }
        own.awaited = Awaited::Nothing;
        match (answer, &own.next) {
            (Err(refusal), _) => return self.give_up(token, refusal),
            (Ok(Answer::Loaded { saved, next, .. }), _) => {
                own.saved.extend(saved.into_iter().map(|saved| (saved.name.clone(), saved)));
                own.next = next.map_or(Next::Op(0), |after| Next::Load { after });
                if next.is_none() {
                    trace!(self, self.runs[id].party, "{token:?} has loaded");
                    self.facts.push(Fact::Loaded(id));
                }
            }
            (Ok(Answer::Saved(saved)), _) => _ = own.saved.insert(saved.name.clone(), saved),
            (Ok(Answer::Pending { .. }), _) if stays => {
                own.awaited = Awaited::Time(now + pause);
                return self.rouse(token, pause);
            }
            (Ok(Answer::Pending { until, children }), &Next::Op(position)) => {
                let wait = own.wait(position, until, children);
                own.awaited = Awaited::End;
                return self.finish_run(id, Some(Ending::Suspended(Box::new(wait))));
            }
            (Ok(Answer::Joined(children)), &Next::Op(position)) => {
                own.next = Next::Op(position + 1);
                if is_strict && children.iter().any(|child| child.state != TaskState::Succeeded) {
                    return self.give_up(token, Refusal::new(code::CHILD_FAILED, "a child did not succeed"));
                }
            }
            (Ok(answer), _) => unreachable!("{token:?} did not ask for {answer:?}"),
        }
        self.rouse(token, Duration::ZERO);
    }
}
