//! Subscribing to topics.

use std::sync::Arc;

use milena::ErrorKind;

use super::inner::ConsumerInner;
use crate::client::{ClientInner, Event};
use crate::error::{CodeExt, RDKafkaErrorCode as Code, code_of};

impl ConsumerInner {
    pub(super) fn subscribe(
        self: &Arc<Self>,
        client: &ClientInner,
        topics: &[&str],
    ) -> Result<(), Code> {
        let mut state = self.group_state()?;
        let (patterns, names): (Vec<&str>, Vec<&str>) =
            topics.iter().partition(|topic| topic.starts_with('^'));
        if topics.is_empty() {
            return Err(Code::InvalidArgument);
        }
        // librdkafka looks for a match anywhere in a name, and brokers match the whole of it.
        let pattern = Vec::from_iter(patterns.iter().map(|it| format!("(?:{it})"))).join("|");
        let outcome = match client.config.text("group.protocol") {
            _ if patterns.is_empty() => self.native.subscribe(&names),
            "classic" => self.native.subscribe_with_pattern(&names, &format!(".*(?:{pattern}).*")),
            _ => self.native.subscribe_with_pattern(&names, &pattern),
        };
        outcome.map_err(|error| code_of(&error))?;
        state.subscription = topics.iter().map(|&topic| topic.to_owned()).collect();
        if !client.config.flag("allow.auto.create.topics") {
            self.report_missing_topics(names.into_iter().map(str::to_owned).collect());
        }
        Ok(())
    }

    /// Reports subscribed topics that do not exist. librdkafka does so at once, while milena first
    /// gives a new topic time to appear.
    fn report_missing_topics(self: &Arc<Self>, names: Vec<String>) {
        let inner = self.clone();
        self.runtime.spawn(async move {
            for (name, outcome) in inner.admin.describe_topics(names).await {
                let mut state = inner.state();
                if outcome.is_err_and(|error| error.kind() == ErrorKind::UnknownTopic)
                    && state.subscription.contains(&name)
                {
                    let code = Code::UnknownTopicOrPartition;
                    let reason = format!("Subscribed topic not available: {name}: {}", code.text());
                    inner.events.push(Event::Error(code, reason));
                    state.missing.insert(name);
                }
            }
        });
    }

    pub(super) fn unsubscribe(&self) {
        let mut state = self.state();
        state.subscription.clear();
        state.missing.clear();
        self.native.unsubscribe();
        if state.has_empty_offer {
            self.events.push(Event::Unsubscribed);
        }
    }
}
