//! The one source of chance in a simulation.

use std::ops::RangeInclusive;
use std::time::Duration;

use rand::distr::uniform::SampleUniform;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn percent(&mut self, percent: u32) -> bool {
        self.0.random_ratio(percent, 100)
    }

    pub fn roll<T: SampleUniform + PartialOrd>(&mut self, range: RangeInclusive<T>) -> T {
        self.0.random_range(range)
    }

    pub fn index(&mut self, length: usize) -> usize {
        self.0.random_range(0..length)
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.index(options.len())].clone()
    }

    pub fn choose<T>(&mut self, options: impl IntoIterator<Item = T>) -> Option<T> {
        let mut options: Vec<T> = options.into_iter().collect();
        (!options.is_empty()).then(|| options.swap_remove(self.index(options.len())))
    }

    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        self.0.random()
    }

    /// A length of time up to `most`, with all equally likely.
    pub fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.roll(0..=most.as_micros() as u64))
    }

    /// A number of milliseconds, with each order of magnitude about equally likely. It uses no floating
    /// point, whose last digit could differ between machines.
    pub fn span(&mut self, millis: RangeInclusive<u64>) -> Duration {
        let (least, most) = ((millis.start() * 1000).max(1), millis.end() * 1000);
        let bits = self.roll(least.ilog2()..=most.ilog2());
        Duration::from_micros(self.roll(least.max(1 << bits)..=most.min(2 << bits)))
    }

    /// The same in whole milliseconds, as users give times.
    pub fn millis(&mut self, millis: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.span(millis).as_millis() as u64)
    }
}
