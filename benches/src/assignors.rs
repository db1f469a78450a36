//! How long a group's leader takes to assign 10,000 partitions to 200 members.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use milena::consumer::assignor::{
    Assignor, CooperativeSticky, Group, Member, Range, RoundRobin, Sticky, Topic,
};

const PARTITIONS: usize = 10_000;
const MEMBERS: usize = 200;
const RUNS: usize = 5;
const TARGET: Duration = Duration::from_millis(100);

const ASSIGNORS: [&dyn Assignor; 4] = [&Range, &RoundRobin, &Sticky, &CooperativeSticky];
const RACKS: [&str; 3] = ["a", "b", "c"];

/// How many of the members were in the group before, and so have partitions to keep.
const VETERANS: [usize; 4] = [0, 2, MEMBERS / 2, MEMBERS - 1];

struct Layout {
    name: &'static str,
    topics: usize,
    /// Takes the index of a member and of a topic.
    subscribes: fn(usize, usize) -> bool,
    racks: bool,
}

const LAYOUTS: [Layout; 8] = [
    Layout { name: "equal", topics: 1, subscribes: |_, _| true, racks: false },
    Layout { name: "equal", topics: 100, subscribes: |_, _| true, racks: false },
    Layout { name: "equal", topics: 1000, subscribes: |_, _| true, racks: false },
    Layout { name: "equal, three racks", topics: 1, subscribes: |_, _| true, racks: true },
    Layout { name: "a random half each", topics: 100, subscribes: random_half, racks: false },
    Layout { name: "a random half each", topics: 1000, subscribes: random_half, racks: false },
    Layout { name: "nested", topics: 200, subscribes: |m, t| t >= m, racks: false },
    Layout { name: "a chain", topics: 200, subscribes: |m, t| m.abs_diff(t) <= 1, racks: false },
];

fn random_half(member: usize, topic: usize) -> bool {
    fastrand::Rng::with_seed((member * PARTITIONS + topic) as u64).bool()
}

/// Prints a table, and fails if any figure misses the target.
pub(crate) fn run() -> Result<()> {
    println!("Milliseconds: the median of {RUNS} runs, in the slowest of these cases:");
    println!("{VETERANS:?} of the {MEMBERS} members already have partitions.\n");
    println!("| subscriptions | topics | {} |", ASSIGNORS.map(Assignor::name).join(" | "));
    println!("|---|--:|{}", "--:|".repeat(ASSIGNORS.len()));
    let mut slowest = Duration::ZERO;
    for layout in &LAYOUTS {
        print!("| {} | {} |", layout.name, layout.topics);
        for assignor in ASSIGNORS {
            let mut time = Duration::ZERO;
            for veterans in VETERANS {
                time = time.max(layout.median_time(assignor, veterans)?);
            }
            print!(" {:.1} |", time.as_secs_f64() * 1e3);
            slowest = slowest.max(time);
        }
        println!();
    }
    ensure!(slowest < TARGET, "the slowest case took {slowest:?}, and the target is {TARGET:?}");
    Ok(())
}

impl Layout {
    /// Times the indexing of the group, the assignor, and the checks on its plan.
    fn median_time(&self, assignor: &dyn Assignor, veterans: usize) -> Result<Duration> {
        let topics: Vec<_> = (0..self.topics).map(|index| self.topic(index)).collect();
        let members: Vec<_> = (0..MEMBERS).map(|index| self.member(index, &topics)).collect();
        let past = Group::new(members[..veterans].to_vec(), topics.clone()).assign(assignor)?;
        let remember = |mut member: Member| {
            let had = past.partitions(member.id());
            if let Some(user_data) = assignor.user_data(had, Some(1)) {
                member = member.with_user_data(user_data);
            }
            if assignor.is_cooperative() { member.with_owned(had.to_vec(), 1) } else { member }
        };
        let members: Vec<_> = members.into_iter().map(remember).collect();

        let mut times = Vec::new();
        for _ in 0..RUNS {
            let (members, topics) = (members.clone(), topics.clone());
            let start = Instant::now();
            black_box(Group::new(members, topics).assign(assignor)?);
            times.push(start.elapsed());
        }
        times.sort();
        Ok(times[RUNS / 2])
    }

    fn topic(&self, index: usize) -> Topic {
        let count = PARTITIONS / self.topics;
        let racks = RACKS.into_iter().cycle().take(if self.racks { count } else { 0 });
        Topic::new(format!("topic-{index}"), count as i32).with_replica_racks(racks.map(|r| [r]))
    }

    fn member(&self, index: usize, topics: &[Topic]) -> Member {
        let chosen =
            topics.iter().enumerate().filter(|&(topic, _)| (self.subscribes)(index, topic));
        let member = Member::new(format!("member-{index}"), chosen.map(|(_, topic)| topic.name()));
        if self.racks { member.with_rack(RACKS[index % RACKS.len()]) } else { member }
    }
}
