//! Deadlines, bounds, panics, and failures that had no cause.

use super::{Findings, Invariant};
use crate::history::{Event, History};

pub(super) fn check(history: &History, findings: &mut Findings) {
    let (mut upset, mut only_restarts) = (false, false);
    for (time, event) in history {
        let broken = match event {
            Event::Upset(_) => {
                upset = true;
                continue;
            }
            Event::OnlyRestarts(on) => {
                only_restarts = *on;
                continue;
            }
            Event::Rebalanced { .. } | Event::Released { .. } if only_restarts => {
                Invariant::Recovery
            }
            Event::Failed(_) if !upset => Invariant::Recovery,
            Event::Stuck(_) => Invariant::Recovery,
            Event::Measured { value, limit, .. } if value > limit => Invariant::Bounds,
            Event::Called { took, limit, .. } if took > limit => Invariant::Bounds,
            Event::Panicked(_) => Invariant::Bounds,
            _ => continue,
        };
        findings.add(broken, format!("at {time:?}, {event:?}"));
    }
}
