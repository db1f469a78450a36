//! Decides how many partitions of each pool each member gets.
//!
//! With unequal subscriptions a busy member may be able to relieve itself only through others: A
//! gives one partition to B, and B gives a different one to C. Loads are as even as they can be
//! exactly when no such chain leads to a member with at least two partitions fewer. So the busiest
//! member passes a partition to the idlest that it can reach, until none is left that could. Each
//! step lowers the sum of the squared loads, which is why this ends.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};

/// Members and pools are known by their indexes.
pub(super) struct Balancer<'a> {
    pools: Vec<Pool<'a>>,
    hands: Vec<Hand>,
}

struct Pool<'a> {
    subscribers: &'a [usize],
    unclaimed: usize,
}

/// What one member holds, as counts by pool.
#[derive(Clone, Default)]
struct Hand {
    /// Partitions that it had before. Moving one interrupts its reader.
    own: BTreeMap<usize, usize>,
    /// Partitions that are new to it, and cost nothing to pass on.
    new: BTreeMap<usize, usize>,
    load: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Moving {
    New,
    Own,
}

/// How a chain arrives at a member.
#[derive(Clone, Copy, Default)]
struct Link {
    giver: usize,
    pool: usize,
}

impl<'a> Balancer<'a> {
    pub(super) fn new(members: usize) -> Self {
        Self { pools: Vec::new(), hands: vec![Hand::default(); members] }
    }

    /// `claimed` gives subscribers, and how many of the pool's partitions each had before.
    pub(super) fn add_pool(
        &mut self,
        subscribers: &'a [usize],
        unclaimed: usize,
        claimed: impl Iterator<Item = (usize, usize)>,
    ) {
        for (member, count) in claimed {
            self.hands[member].own.insert(self.pools.len(), count);
            self.hands[member].load += count;
        }
        self.pools.push(Pool { subscribers, unclaimed });
    }

    /// For each pool, how many partitions each member gets.
    pub(super) fn solve(mut self) -> Vec<BTreeMap<usize, usize>> {
        self.deal_unclaimed();
        // If balance can be had without taking anything from anyone, the first pass finds it. That
        // is what lets a cooperative rebalance end after its second round.
        self.level(Moving::New);
        self.level(Moving::Own);

        let mut shares = vec![BTreeMap::new(); self.pools.len()];
        for (member, hand) in self.hands.iter().enumerate() {
            for (&pool, count) in hand.own.iter().chain(&hand.new) {
                *shares[pool].entry(member).or_default() += count;
            }
        }
        shares
    }

    /// A good first guess: the pools with the fewest takers first, each partition to the idlest.
    fn deal_unclaimed(&mut self) {
        let mut pools: Vec<_> =
            self.pools.iter().enumerate().filter(|(_, pool)| pool.unclaimed > 0).collect();
        pools.sort_by_key(|(_, pool)| pool.subscribers.len());
        for (index, pool) in pools {
            let mut takers: BinaryHeap<_> =
                pool.subscribers.iter().map(|&m| Reverse((self.hands[m].load, m))).collect();
            for _ in 0..pool.unclaimed {
                if let Some(mut idlest) = takers.peek_mut() {
                    let Reverse((load, member)) = &mut *idlest;
                    self.hands[*member].add(index);
                    *load += 1;
                }
            }
        }
    }

    /// Evens out the loads, moving nothing dearer than `dearest`.
    fn level(&mut self, dearest: Moving) {
        let mut search = Search::new(self, dearest);
        let mut by_load: BTreeSet<_> = self.hands.iter().map(|hand| hand.load).zip(0..).collect();
        while let Some((load, busiest)) = by_load.pop_last() {
            let Some(idlest) = search.idlest_in_reach(self, busiest) else { continue };
            let idle_load = self.hands[idlest].load;
            by_load.remove(&(idle_load, idlest));
            by_load.extend([(idle_load + 1, idlest), (load - 1, busiest)]);

            let mut taker = idlest;
            while taker != busiest {
                let Link { giver, pool } = search.links[taker];
                self.hands[giver].remove(pool);
                self.hands[taker].add(pool);
                taker = giver;
            }
        }
    }
}

impl Hand {
    fn add(&mut self, pool: usize) {
        *self.new.entry(pool).or_default() += 1;
        self.load += 1;
    }

    fn remove(&mut self, pool: usize) {
        let counts = if self.new.contains_key(&pool) { &mut self.new } else { &mut self.own };
        if let Entry::Occupied(mut count) = counts.entry(pool) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
            self.load -= 1;
        }
    }
}

/// A breadth-first search for chains, which finds first those that interrupt the fewest readers.
struct Search {
    dearest: Moving,
    /// No member that this one can reach has a lower load. Passing partitions to the idlest in
    /// reach never breaks that, so a search may stop as soon as it meets this load.
    floors: Vec<usize>,
    links: Vec<Link>,
    /// Counts the searches, so that the marks below need no clearing.
    round: usize,
    member_seen_in: Vec<usize>,
    pool_seen_in: Vec<usize>,
    reached: Vec<usize>,
    givers: VecDeque<(usize, Moving)>,
}

impl Search {
    fn new(balancer: &Balancer<'_>, dearest: Moving) -> Self {
        let members = balancer.hands.len();
        let lowest_load = balancer.hands.iter().map(|hand| hand.load).min().unwrap_or(0);
        Self {
            dearest,
            floors: vec![lowest_load; members],
            links: vec![Link::default(); members],
            round: 0,
            member_seen_in: vec![0; members],
            pool_seen_in: vec![0; balancer.pools.len()],
            reached: Vec::new(),
            givers: VecDeque::new(),
        }
    }

    /// The idlest member that `start` can pass a partition to, if that would improve the balance.
    /// `links` then leads from it back to `start`.
    fn idlest_in_reach(&mut self, balancer: &Balancer<'_>, start: usize) -> Option<usize> {
        let load = |member: usize| balancer.hands[member].load;
        let floor = self.floors[start];
        if load(start) < floor + 2 {
            return None;
        }
        self.round += 1;
        self.reached.clear();
        self.givers.clear();
        self.reach(start);

        'search: while let Some((giver, moving)) = self.givers.pop_front() {
            let hand = &balancer.hands[giver];
            for &pool in if moving == Moving::New { hand.new.keys() } else { hand.own.keys() } {
                if std::mem::replace(&mut self.pool_seen_in[pool], self.round) == self.round {
                    continue;
                }
                for &taker in balancer.pools[pool].subscribers {
                    if self.member_seen_in[taker] != self.round {
                        self.links[taker] = Link { giver, pool };
                        if load(taker) <= floor {
                            return Some(taker);
                        }
                        self.reach(taker);
                    }
                }
                if self.reached.len() == balancer.hands.len() {
                    break 'search;
                }
            }
        }

        let idlest = self.reached.iter().copied().min_by_key(|&member| load(member))?;
        for &member in &self.reached {
            self.floors[member] = self.floors[member].max(load(idlest));
        }
        (load(idlest) + 2 <= load(start)).then_some(idlest)
    }

    fn reach(&mut self, member: usize) {
        self.member_seen_in[member] = self.round;
        self.reached.push(member);
        self.givers.push_front((member, Moving::New));
        if self.dearest == Moving::Own {
            self.givers.push_back((member, Moving::Own));
        }
    }
}
