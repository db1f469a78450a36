//! Each admin call, with its effect confirmed by Java's admin client.

use integration::release::{group_protocols, since};
use integration::{Cluster, Kafka, Message, eventually, java, native, unique};
use milena::admin::{
    Acl, AclFilter, AclOperation, AclResource, Admin, ConfigChange, ConfigResource, ConfigSource,
    Election, NewTopic, OffsetAt, QuotaChange, QuotaEntity, ScramChange, ScramMechanism,
};
use milena::{ErrorCode, ErrorKind, GroupProtocol, TopicPartition};
use serde_json::json;

pub(crate) async fn java_sees(kafka: &Kafka, about: &str, name: &str) -> Vec<String> {
    let question = json!({"config": java::config(kafka, &[]), "about": about, "name": name});
    // A topic that a broker has not heard of yet is an error, which the caller waits out.
    let answer =
        java::try_call("Admins.ask", question).await.unwrap_or_else(|error| json!([error]));
    serde_json::from_value(answer).unwrap()
}

/// Brokers learn of a change a moment after the controller has made it.
pub(crate) async fn java_comes_to_see(kafka: &Kafka, about: &str, name: &str, expected: &[&str]) {
    eventually(&format!("{about} of {name} to be {expected:?}"), async || {
        let seen = java_sees(kafka, about, name).await;
        println!("{about}: {seen:?}");
        seen == expected
    })
    .await;
}

fn shared() -> (Kafka, Admin) {
    let kafka = Kafka::shared();
    let admin = kafka.client().admin();
    (kafka, admin)
}

#[tokio::test]
async fn the_cluster_is_described_as_java_describes_it() {
    let (kafka, admin) = shared();
    let cluster = admin.describe_cluster().await.unwrap();
    let brokers = cluster.brokers().iter().map(|broker| {
        let (id, rack) = (cluster.id().unwrap(), broker.rack().unwrap());
        format!("{id} {} {} {} {rack}", broker.id(), broker.host(), broker.port())
    });
    assert_eq!(Vec::from_iter(brokers), java_sees(&kafka, "cluster", "").await);
    assert_eq!(cluster.controller(), Some(1));
}

#[tokio::test]
async fn topics_are_created_grown_and_deleted_each_with_its_own_result() {
    let (kafka, admin) = shared();
    let (name, rehearsed) = (unique("admin"), unique("rehearsed"));
    let usual = |name: &str| match NewTopic::new(name) {
        by_default if since(2, 4) => by_default,
        topic => topic.partitions(1).replication_factor(1),
    };
    admin.validate_only().create_topics([usual(&rehearsed)]).await.all().unwrap();
    let topic = usual(&name).partitions(2).config("retention.ms", "86400000");
    let too_wide = usual(&unique("wide")).replication_factor(9);
    let outcomes = admin.create_topics([too_wide, topic.clone(), usual("a b")]).await;
    let codes = outcomes.into_iter().map(|(_, outcome)| outcome.err().and_then(|e| e.code()));
    let expected = [
        Some(ErrorCode::INVALID_REPLICATION_FACTOR),
        None,
        Some(ErrorCode::INVALID_TOPIC_EXCEPTION),
    ];
    assert_eq!(Vec::from_iter(codes), expected);
    java_comes_to_see(&kafka, "topic configs", &name, &["retention.ms=86400000"]).await;
    assert!(!java_sees(&kafka, "topics", "").await.contains(&rehearsed));
    let again = admin.create_topics([topic]).await.all().unwrap_err();
    assert_eq!(again.code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));

    admin.add_partitions([(&name, 3)]).await.all().unwrap();
    java_comes_to_see(&kafka, "partitions", &name, &["0 1 [1]", "1 1 [1]", "2 1 [1]"]).await;
    let described = admin.describe_topics([&name]).await.all().unwrap().remove(0);
    let last = &described.partitions()[2];
    assert_eq!((last.partition(), last.leader(), last.in_sync_replicas()), (2, Some(1), &[1][..]));
    assert_eq!(described.id().is_some(), since(2, 8));
    assert!(admin.list_topics().await.unwrap().contains(&described));

    admin.validate_only().delete_topics([&name]).await.all().unwrap_err();
    admin.delete_topics([&name]).await.all().unwrap();
    eventually("the topic to go", async || !java_sees(&kafka, "topics", "").await.contains(&name))
        .await;
    assert_eq!(
        admin.describe_topics([&name]).await.all().unwrap_err().kind(),
        ErrorKind::UnknownTopic
    );
}

#[tokio::test]
async fn configs_are_changed_one_by_one_or_replaced() {
    let (kafka, admin) = shared();
    let name =
        kafka.topic_with("configs", 1, &[("retention.ms", "1000"), ("segment.ms", "60000")]).await;
    let topic = || ConfigResource::Topic(name.clone());
    let changes = [
        ConfigChange::set("retention.bytes", "99"),
        ConfigChange::delete("segment.ms"),
        ConfigChange::append("cleanup.policy", "compact"),
    ];
    admin.alter_configs([(topic(), changes)]).await.all().unwrap();
    admin
        .alter_configs([(topic(), [ConfigChange::subtract("cleanup.policy", "delete")])])
        .await
        .all()
        .unwrap();
    let expected = ["cleanup.policy=compact", "retention.bytes=99", "retention.ms=1000"];
    java_comes_to_see(&kafka, "topic configs", &name, &expected).await;

    let described =
        admin.describe_configs([topic(), ConfigResource::Broker(1)]).await.all().unwrap();
    let own = described[0].iter().filter(|entry| entry.source() == ConfigSource::Topic);
    assert_eq!(
        Vec::from_iter(own.map(|e| format!("{}={}", e.name(), e.value().unwrap()))),
        expected
    );
    let rack = described[1].iter().find(|entry| entry.name() == "broker.rack").unwrap();
    assert_eq!((rack.value(), rack.is_read_only()), (Some("rack-1"), true));

    admin.replace_configs([(topic(), [("segment.ms", "70000")])]).await.all().unwrap();
    java_comes_to_see(&kafka, "topic configs", &name, &["segment.ms=70000"]).await;
    let refused = admin.alter_configs([(topic(), [ConfigChange::set("nonsense", "1")])]).await;
    assert_eq!(refused.all().unwrap_err().code(), Some(ErrorCode::INVALID_CONFIG));
}

#[tokio::test]
async fn a_broker_and_a_group_have_configs_too() {
    let (kafka, admin) = shared();
    let (broker, group) = (|| ConfigResource::Broker(1), unique("configured"));
    let changes = [
        (broker(), [ConfigChange::set("log.cleaner.min.compaction.lag.ms", "1")]),
        (
            ConfigResource::Group(group.clone()),
            [ConfigChange::set("consumer.session.timeout.ms", "20000")],
        ),
    ];
    admin.alter_configs(changes).await.all().unwrap();
    java_comes_to_see(&kafka, "broker configs", "1", &["log.cleaner.min.compaction.lag.ms=1"])
        .await;
    java_comes_to_see(&kafka, "group configs", &group, &["consumer.session.timeout.ms=20000"])
        .await;
    let undo = [ConfigChange::delete("log.cleaner.min.compaction.lag.ms")];
    admin.alter_configs([(broker(), undo)]).await.all().unwrap();
}

#[tokio::test]
async fn offsets_are_found_by_time_and_records_deleted_before_one() {
    let (kafka, admin) = shared();
    let topic = kafka.topic_with("offsets", 1, &[("retention.ms", "-1")]).await;
    let messages = [1000, 2000, 3000].map(|time| Message::new("x").timestamp(time));
    java::produce(&kafka, &topic, &[], &messages).await;
    let find = async |at| {
        let found = admin.list_offsets([((topic.as_str(), 0), at)]).await.all().unwrap();
        (found[0].offset(), found[0].timestamp())
    };
    assert_eq!(find(OffsetAt::Time(1500)).await, (1, Some(2000)));
    assert_eq!(find(OffsetAt::Time(3001)).await, (3, None));

    assert_eq!(admin.delete_records([((topic.as_str(), 0), 2)]).await.all().unwrap(), [2]);
    assert_eq!(java_sees(&kafka, "beginning", &topic).await, ["2"]);
    assert_eq!(find(OffsetAt::Beginning).await, (2, None));
    let absent = admin.list_offsets([((topic.as_str(), 1), OffsetAt::End)]).await.all();
    assert_eq!(absent.unwrap_err().kind(), ErrorKind::UnknownPartition);
}

#[tokio::test]
async fn groups_of_both_protocols_are_listed_described_and_deleted() {
    let (kafka, admin) = shared();
    let topic = kafka.topic("members", 3).await;
    let protocols = [GroupProtocol::Classic, GroupProtocol::Consumer];
    for (&name, protocol) in group_protocols().iter().zip(protocols) {
        let group = unique(name);
        let mut member = java::join(&kafka, &group, &[&topic], &[("group.protocol", name)]).await;
        eventually("an assignment", async || member.assignment().len() == 3).await;

        let described = admin.describe_groups([&group]).await.all().unwrap().remove(0);
        assert_eq!((described.protocol(), described.coordinator()), (protocol, 1));
        let members = described.members().iter();
        let members = members.map(|m| format!("{} {} {:?}", m.id(), m.client_id(), m.assignment()));
        assert_eq!(Vec::from_iter(members), java_sees(&kafka, "members", &group).await);
        let listed = admin.list_groups().await.unwrap();
        assert_eq!(listed.iter().find(|g| g.id() == group).unwrap().protocol(), Some(protocol));

        let refused = admin.alter_group_offsets(&group, [((topic.as_str(), 0), 0)]).await.all();
        assert!(refused.unwrap_err().to_string().contains("has members"));
        let refused = admin.delete_groups([&group]).await.all();
        assert_eq!(refused.unwrap_err().code(), Some(ErrorCode::NON_EMPTY_GROUP));
        member.leave().await;
        admin.delete_groups([&group]).await.all().unwrap();
        assert!(!java_sees(&kafka, "groups", "").await.contains(&group));
        let gone = admin.describe_groups([&group]).await.all();
        assert_eq!(gone.unwrap_err().code(), Some(ErrorCode::GROUP_ID_NOT_FOUND));
    }
}

#[tokio::test]
async fn a_groups_offsets_are_set_read_and_deleted() {
    let (kafka, admin) = shared();
    let (topic, group) = (kafka.topic("lag", 2).await, unique("lagging"));
    native::produce(&kafka, &topic, &[], &Message::numbered(0..20, 2)).await;
    let partition = |number| TopicPartition::new(topic.as_str(), number);

    admin.alter_group_offsets(&group, [(partition(0), 3), (partition(1), 10)]).await.all().unwrap();
    assert_eq!(Vec::from_iter(java::committed(&kafka, &group).await.into_values()), [3, 10]);
    let lags = admin.group_lag(&group).await.unwrap().all().unwrap();
    assert_eq!(
        Vec::from_iter(lags.iter().map(|l| (l.committed(), l.end(), l.lag()))),
        [(3, 10, 7), (10, 10, 0)]
    );

    admin.delete_group_offsets(&group, [partition(0)]).await.all().unwrap();
    assert_eq!(Vec::from_iter(java::committed(&kafka, &group).await.into_values()), [10]);
    assert_eq!(
        Vec::from_iter(admin.list_group_offsets(&group).await.unwrap().into_keys()),
        [partition(1)]
    );
}

#[tokio::test]
async fn acls_are_created_found_and_deleted() {
    let (kafka, admin) = shared();
    let name = unique("guarded");
    let allow = Acl::allow("User:ann", AclOperation::Read, AclResource::Topic, &name).prefixed();
    let deny = Acl::deny("User:bob", AclOperation::Describe, AclResource::Group, &name)
        .at_host("192.0.2.1");
    admin.create_acls([allow.clone(), deny.clone()]).await.all().unwrap();
    let expected =
        ["ALLOW User:ann * READ TOPIC PREFIXED", "DENY User:bob 192.0.2.1 DESCRIBE GROUP LITERAL"];
    java_comes_to_see(&kafka, "acls", &name, &expected).await;
    assert_eq!(
        admin.describe_acls(AclFilter::any().name(&name)).await.unwrap(),
        [allow.clone(), deny.clone()]
    );

    assert_eq!(admin.delete_acls([deny.clone()]).await.all().unwrap(), [[deny]]);
    java_comes_to_see(&kafka, "acls", &name, &expected[..1]).await;
    let by_principal = AclFilter::any().name(&name).principal("User:ann");
    assert_eq!(admin.delete_acls([by_principal]).await.all().unwrap(), [[allow]]);
}

#[tokio::test]
async fn scram_users_are_set_described_and_deleted() {
    let (kafka, admin) = shared();
    let user = unique("user");
    let set = ScramChange::set(ScramMechanism::Sha512, "hunter2").iterations(5000);
    admin.alter_scram_users([(&user, set)]).await.all().unwrap();
    java_comes_to_see(&kafka, "scram", &user, &["SCRAM_SHA_512 5000"]).await;
    let credential = &admin.list_scram_users().await.unwrap()[&user][0];
    assert_eq!((credential.mechanism(), credential.iterations()), (ScramMechanism::Sha512, 5000));

    admin
        .alter_scram_users([(&user, ScramChange::delete(ScramMechanism::Sha512))])
        .await
        .all()
        .unwrap();
    java_comes_to_see(&kafka, "scram", &user, &[]).await;
}

#[tokio::test]
async fn quotas_are_set_described_and_lifted() {
    let (kafka, admin) = shared();
    let name = unique("limited");
    let entity = QuotaEntity::user_and_client_id(Some(&name), None);
    let changes = [
        QuotaChange::set("producer_byte_rate", 1024.0),
        QuotaChange::set("consumer_byte_rate", 99.0),
    ];
    admin.alter_quotas([(entity.clone(), changes)]).await.all().unwrap();
    admin
        .alter_quotas([(entity.clone(), [QuotaChange::delete("consumer_byte_rate")])])
        .await
        .all()
        .unwrap();
    java_comes_to_see(&kafka, "quotas", &name, &["2 producer_byte_rate 1024.0"]).await;
    assert_eq!(
        admin.describe_quotas().await.unwrap()[&entity],
        [("producer_byte_rate".to_owned(), 1024.0)].into()
    );
}

#[tokio::test]
async fn an_open_transaction_is_found_from_its_id_and_from_its_partition() {
    let (kafka, admin) = shared();
    let (topic, id) = (kafka.topic("open", 1).await, unique("transaction"));
    native::produce(&kafka, &topic, &[], &[Message::new("before")]).await;
    let producer = java::Producer::open(&kafka, &[("transactional.id", &id)]).await;
    producer.begin().await;
    producer.send(&topic, &[Message::new("inside")]).await;
    let partition = TopicPartition::new(topic.as_str(), 0);

    let listed = admin.list_transactions().await.unwrap();
    assert_eq!(listed.iter().find(|listing| listing.id() == id).unwrap().state(), "Ongoing");
    let open = admin.describe_transactions([&id]).await.all().unwrap().remove(0);
    let line = format!(
        "{} {} {} {}",
        open.producer_id(),
        open.producer_epoch(),
        open.state(),
        open.timeout().as_millis()
    );
    assert_eq!([line], *java_sees(&kafka, "transaction", &id).await);
    assert_eq!(open.partitions(), std::slice::from_ref(&partition));

    let producers = admin.describe_producers([&partition]).await.all().unwrap().remove(0);
    let holder = producers.iter().find(|producer| producer.id() == open.producer_id()).unwrap();
    assert_eq!(holder.open_transaction_offset(), Some(1));
    for (at, offset) in [(OffsetAt::StableEnd, 1), (OffsetAt::End, 2)] {
        assert_eq!(admin.list_offsets([(&partition, at)]).await.all().unwrap()[0].offset(), offset);
    }
    producer.abort().await;
}

#[tokio::test]
async fn partitions_are_moved_and_their_leaders_elected() {
    let cluster = Cluster::three_brokers().await;
    let (admin, topic) = (cluster.client().admin(), unique("moving"));
    let partition = TopicPartition::new(topic.as_str(), 0);
    let new_topic = NewTopic::new(&topic).replicas([[1, 2]]).config("min.insync.replicas", "1");
    admin.create_topics([new_topic]).await.all().unwrap();

    admin.reassign_partitions([(&partition, [2, 1])]).await.all().unwrap();
    java_comes_to_see(&cluster, "partitions", &topic, &["0 1 [2, 1]"]).await;
    admin.elect_leaders(Election::Preferred, [&partition]).await.all().unwrap();
    java_comes_to_see(&cluster, "partitions", &topic, &["0 2 [2, 1]"]).await;
    admin.elect_leaders(Election::Unclean, [&partition]).await.all().unwrap();
}

#[tokio::test]
async fn a_move_to_a_stopped_broker_is_listed_until_it_is_cancelled() {
    let cluster = Cluster::three_brokers().await;
    let (admin, topic) = (cluster.client().admin(), unique("stalled"));
    let partition = TopicPartition::new(topic.as_str(), 0);
    admin.create_topics([NewTopic::new(&topic).replicas([[2, 1]])]).await.all().unwrap();

    cluster.stop(3).await;
    admin.reassign_partitions([(&partition, [2, 3])]).await.all().unwrap();
    java_comes_to_see(&cluster, "reassignments", &topic, &["[3] [1]"]).await;
    let moving = &admin.list_reassignments().await.unwrap()[&partition];
    assert_eq!((moving.adding(), moving.removing()), (&[3][..], &[1][..]));
    admin.cancel_reassignments([&partition]).await.all().unwrap();
    java_comes_to_see(&cluster, "reassignments", &topic, &[]).await;
}
