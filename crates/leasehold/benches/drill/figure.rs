//! A measurement and its target.

use std::fmt;
use std::time::Duration;

pub struct Figure {
    what: &'static str,
    measured: String,
    target: String,
    met: bool,
}

impl Figure {
    /// A time that must not exceed `most`.
    pub fn time(what: &'static str, measured: Duration, most: Duration) -> Self {
        let met = measured <= most;
        let (measured, most) = (measured.as_secs_f64(), most.as_secs_f64());
        Self { what, measured: format!("{measured:.3} s"), target: format!("<= {most} s"), met }
    }

    /// A time that must not exceed that of a yardstick by more than a factor.
    pub fn ratio(what: &'static str, measured: Duration, yardstick: Duration, most: f64) -> Self {
        let (seconds, ratio) = (measured.as_secs_f64(), measured.div_duration_f64(yardstick));
        let measured = format!("{seconds:.3} s / {:.3} s = {ratio:.2}", yardstick.as_secs_f64());
        Self { what, measured, target: format!("<= {most}"), met: ratio <= most }
    }

    /// A count that must be exactly `target`.
    pub fn count(what: &'static str, measured: usize, target: usize) -> Self {
        Self { what, measured: measured.to_string(), target: target.to_string(), met: measured == target }
    }

    /// A count that must not exceed `most`.
    pub fn at_most(what: &'static str, measured: usize, most: usize) -> Self {
        Self { what, measured: measured.to_string(), target: format!("<= {most}"), met: measured <= most }
    }

    pub fn is_met(&self) -> bool {
        self.met
    }

    pub fn heading() -> String {
        row("", "measured", "target")
    }
}

fn row(what: &str, measured: &str, target: &str) -> String {
    format!("  {what:<46} {measured:>10} {target:>10}")
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}  {}",
            row(self.what, &self.measured, &self.target),
            if self.met { "ok" } else { "MISSED" }
        )
    }
}
