//! Sizes that were measured several times, and which of them keep rising.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;

use crate::model::{Amount, Resource, Size, age};
use crate::text::float;

/// The last few measurements, oldest first.
pub struct Series<K>(VecDeque<(Timestamp, BTreeMap<K, Size>)>);

impl<K> Default for Series<K> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<K: Ord> Series<K> {
    const LENGTH: usize = 8;

    pub fn push(&mut self, at: Timestamp, sizes: BTreeMap<K, Size>) {
        if self.0.len() == Self::LENGTH {
            self.0.pop_front();
        }
        self.0.push_back((at, sizes));
    }

    pub fn last_at(&self) -> Option<Timestamp> {
        self.0.back().map(|(at, _)| *at)
    }

    /// What the last measurement has, with its size then and its gain in a minute.
    pub fn rising(&self) -> impl Iterator<Item = (&K, Size, Size)> {
        let last = self.0.back().into_iter().flat_map(|(_, sizes)| sizes);
        last.filter_map(|(key, size)| {
            let per_minute = Size {
                bytes: self.gain(key, Resource::Bytes)?,
                inodes: self.gain(key, Resource::Inodes)?,
            };
            (per_minute != Size::default()).then_some((key, *size, per_minute))
        })
    }

    /// It has to rise in both halves of the time, so that one jump is no growth.
    fn gain(&self, key: &K, resource: Resource) -> Option<u64> {
        let points: Vec<_> = self
            .0
            .iter()
            .filter_map(|(at, sizes)| Some((*at, sizes.get(key)?.get(resource))))
            .collect();
        let [first, _, .., last] = points[..] else {
            return None;
        };
        let middle = points[points.len() / 2];
        let rate = |from: (Timestamp, u64), to: (Timestamp, u64)| {
            float(to.1.saturating_sub(from.1)) / age(to.0, from.0).as_secs_f64().max(0.001)
        };
        let slower_half = rate(first, middle).min(rate(middle, last));
        let per_second = rate(first, last).min(slower_half * 2.0);
        Some(Amount::Percent(per_second * 100.0).of(60))
    }
}
