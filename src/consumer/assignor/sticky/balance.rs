//! Decides how many partitions of each pool each member gets.
//!
//! With unequal subscriptions, a member may be able to shed load only through others: A gives one
//! partition to B, and B gives a different one to C. Loads are as even as they can be exactly when
//! no such chain leads to a member with at least two partitions fewer. So the most loaded member
//! passes a partition to the least loaded that it can reach, until no member can. Each step lowers
//! the sum of the squared loads, which is why this ends.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};

/// Members and pools are known by their indexes.
pub(super) struct Balancer<'a> {
    pools: Vec<Pool<'a>>,
    members: Vec<MemberLoad>,
}

struct Pool<'a> {
    subscribers: &'a [usize],
    unowned: usize,
}

/// What one member holds, as counts by pool.
#[derive(Clone, Default)]
struct MemberLoad {
    /// Partitions that it had before. Moving one interrupts its reader.
    own: BTreeMap<usize, usize>,
    /// Partitions that are new to it, and cost nothing to pass on.
    new: BTreeMap<usize, usize>,
    load: usize,
}

/// What moving a partition costs: nothing if it is new to its member, or an interruption if the
/// member owned it before.
#[derive(Clone, Copy, PartialEq)]
enum MoveCost {
    New,
    Own,
}

/// How a chain arrives at a member.
#[derive(Clone, Copy, Default)]
struct BrokerLink {
    giver: usize,
    pool: usize,
}

impl<'a> Balancer<'a> {
    pub(super) fn new(members: usize) -> Self {
        Self { pools: Vec::new(), members: vec![MemberLoad::default(); members] }
    }

    /// `owned` gives subscribers, and how many of the pool's partitions each had before.
    pub(super) fn add_pool(
        &mut self,
        subscribers: &'a [usize],
        unowned: usize,
        owned: impl Iterator<Item = (usize, usize)>,
    ) {
        for (member, count) in owned {
            self.members[member].own.insert(self.pools.len(), count);
            self.members[member].load += count;
        }
        self.pools.push(Pool { subscribers, unowned });
    }

    /// For each pool, how many partitions each member gets.
    pub(super) fn solve(mut self) -> Vec<BTreeMap<usize, usize>> {
        self.assign_unowned();
        // If balance can be had without taking anything from anyone, the first pass finds it. That
        // is what lets a cooperative rebalance end after its second round.
        self.even_out(MoveCost::New);
        self.even_out(MoveCost::Own);

        let mut quotas = vec![BTreeMap::new(); self.pools.len()];
        for (member, counts) in self.members.iter().enumerate() {
            for (&pool, count) in counts.own.iter().chain(&counts.new) {
                *quotas[pool].entry(member).or_default() += count;
            }
        }
        quotas
    }

    /// A first approximation: each partition goes to its least loaded subscriber, starting with the
    /// pools that have the fewest subscribers.
    fn assign_unowned(&mut self) {
        let mut pools: Vec<_> =
            self.pools.iter().enumerate().filter(|(_, pool)| pool.unowned > 0).collect();
        pools.sort_by_key(|(_, pool)| pool.subscribers.len());
        for (index, pool) in pools {
            let mut takers: BinaryHeap<_> =
                pool.subscribers.iter().map(|&m| Reverse((self.members[m].load, m))).collect();
            for _ in 0..pool.unowned {
                if let Some(mut least_loaded) = takers.peek_mut() {
                    let Reverse((load, member)) = &mut *least_loaded;
                    self.members[*member].add(index);
                    *load += 1;
                }
            }
        }
    }

    /// Evens out the loads, with no move that costs more than `max_cost`.
    fn even_out(&mut self, max_cost: MoveCost) {
        let mut search = Search::new(self, max_cost);
        let mut by_load: BTreeSet<_> =
            self.members.iter().map(|counts| counts.load).zip(0..).collect();
        while let Some((load, most_loaded)) = by_load.pop_last() {
            let Some(least_loaded) = search.least_loaded_reachable(self, most_loaded) else {
                continue;
            };
            let least_load = self.members[least_loaded].load;
            by_load.remove(&(least_load, least_loaded));
            by_load.extend([(least_load + 1, least_loaded), (load - 1, most_loaded)]);

            let mut taker = least_loaded;
            while taker != most_loaded {
                let BrokerLink { giver, pool } = search.links[taker];
                self.members[giver].remove(pool);
                self.members[taker].add(pool);
                taker = giver;
            }
        }
    }
}

impl MemberLoad {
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
    max_cost: MoveCost,
    /// A lower bound on the load of every member that this one can reach. Passing partitions to the
    /// least loaded reachable member keeps it valid, so a search may stop as soon as it meets this
    /// load.
    floors: Vec<usize>,
    links: Vec<BrokerLink>,
    /// Counts the searches, so that the marks below need no clearing.
    round: usize,
    member_seen_in: Vec<usize>,
    pool_seen_in: Vec<usize>,
    reached: Vec<usize>,
    givers: VecDeque<(usize, MoveCost)>,
}

impl Search {
    fn new(balancer: &Balancer<'_>, max_cost: MoveCost) -> Self {
        let members = balancer.members.len();
        let lowest_load = balancer.members.iter().map(|counts| counts.load).min().unwrap_or(0);
        Self {
            max_cost,
            floors: vec![lowest_load; members],
            links: vec![BrokerLink::default(); members],
            round: 0,
            member_seen_in: vec![0; members],
            pool_seen_in: vec![0; balancer.pools.len()],
            reached: Vec::new(),
            givers: VecDeque::new(),
        }
    }

    /// The least loaded member that `start` can pass a partition to, if that would improve the
    /// balance. `links` then leads from it back to `start`.
    fn least_loaded_reachable(&mut self, balancer: &Balancer<'_>, start: usize) -> Option<usize> {
        let load = |member: usize| balancer.members[member].load;
        let floor = self.floors[start];
        if load(start) < floor + 2 {
            return None;
        }
        self.round += 1;
        self.reached.clear();
        self.givers.clear();
        self.reach(start);

        'search: while let Some((giver, cost)) = self.givers.pop_front() {
            let counts = &balancer.members[giver];
            for &pool in if cost == MoveCost::New { counts.new.keys() } else { counts.own.keys() } {
                if std::mem::replace(&mut self.pool_seen_in[pool], self.round) == self.round {
                    continue;
                }
                for &taker in balancer.pools[pool].subscribers {
                    if self.member_seen_in[taker] != self.round {
                        self.links[taker] = BrokerLink { giver, pool };
                        if load(taker) <= floor {
                            return Some(taker);
                        }
                        self.reach(taker);
                    }
                }
                if self.reached.len() == balancer.members.len() {
                    break 'search;
                }
            }
        }

        let least_loaded = self.reached.iter().copied().min_by_key(|&member| load(member))?;
        for &member in &self.reached {
            self.floors[member] = self.floors[member].max(load(least_loaded));
        }
        (load(least_loaded) + 2 <= load(start)).then_some(least_loaded)
    }

    fn reach(&mut self, member: usize) {
        self.member_seen_in[member] = self.round;
        self.reached.push(member);
        self.givers.push_front((member, MoveCost::New));
        if self.max_cost == MoveCost::Own {
            self.givers.push_back((member, MoveCost::Own));
        }
    }
}
