//! One script's run against one broker. It sends requests, and keeps the answers that are to be compared.

use std::any::Any;
use std::fmt::{self, Debug};
use std::io::ErrorKind;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use kafka_protocol::messages::{
    DeleteAclsResponse, DescribeAclsResponse, DescribeTransactionsResponse, FetchResponse,
    SaslHandshakeResponse, TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};
use uuid::Uuid;

use crate::answer::Answer;
use crate::batches::{STARTED_MS, described};
use crate::harness::eventually;
use crate::login::User;
use crate::wire::{Client, text};

/// Starts the name of every topic and group that a script makes.
pub const NAME_MARK: &str = "probe-";
pub const UNKNOWN_ID: Uuid = Uuid::from_u128(0x1234_5678_9abc_def0_1234_5678_9abc_def0);

/// What the script means Kafka to do. It catches a step that misses the path that it was written for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    Accept,
    Refuse,
    /// It refuses for want of an ACL.
    Deny,
    /// It may refuse, but not for want of an ACL.
    Permit,
    /// It depends on the version, or the answer has no error code.
    Either,
}

impl Intent {
    pub fn is_met_by(self, answer: &Answer) -> bool {
        match self {
            Self::Accept => !answer.has_error(),
            Self::Refuse => answer.has_error(),
            Self::Deny => answer.has_denial(),
            Self::Permit => !answer.has_denial(),
            Self::Either => true,
        }
    }
}

/// A broker.
#[derive(PartialEq)]
pub struct Target {
    /// A listener without a login, where everything is allowed.
    pub address: String,
    pub sasl_address: Option<String>,
}

pub struct Step<A = Answer> {
    pub label: String,
    /// The request's key and version.
    pub api: Option<(i16, i16)>,
    pub intent: Intent,
    pub answer: A,
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.label, self.answer)
    }
}

#[derive(Clone)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

/// A request that waits on a connection of its own.
pub struct Pending<R> {
    client: Client,
    version: i16,
    id: i32,
    request: PhantomData<R>,
}

pub struct Probe {
    /// The version of the request that the script is about.
    pub version: i16,
    /// For requests that only prepare, whose answers are not compared.
    pub client: Client,
    /// In the secured run, who sends the requests that are compared. It starts without any ACL.
    user: Option<User>,
    address: String,
    prefix: String,
    aliases: Vec<(String, String)>,
    steps: Vec<Step<String>>,
}

impl Probe {
    pub fn run(Target { address, sasl_address }: &Target, version: i16, script: fn(&mut Self)) -> Vec<Step> {
        std::sync::LazyLock::force(&STARTED_MS);
        let prefix = format!("{NAME_MARK}{:012x}-", fastrand::u64(..1 << 48));
        let port = |address: &str| format!("port: {},", address.rsplit(':').next().unwrap());
        let mut aliases = vec![
            (prefix.clone(), String::new()),
            (port(address), "port: <port>,".into()),
            (UNKNOWN_ID.to_string(), "<unknown>".into()),
        ];
        let user = sasl_address.as_deref().map(User::unused);
        if let Some(user) = &user {
            aliases.push((port(&user.address), "port: <sasl-port>,".into()));
            aliases.push((user.name.clone(), "<user>".into()));
        }
        let client = Client::connect(address);
        let mut probe =
            Self { version, client, user, address: address.into(), prefix, aliases, steps: Vec::new() };
        if catch_unwind(AssertUnwindSafe(|| script(&mut probe))).is_err() {
            let last = probe.steps.last().map_or("its start", |step| &step.label);
            probe.keep(
                &format!("the script broke off after \"{last}\""),
                None,
                Intent::Accept,
                "closed".into(),
            );
        }
        let parsed = |Step { label, api, intent, answer }: Step<String>| {
            let answer =
                probe.aliases.iter().fold(answer, |answer, (real, alias)| answer.replace(real, alias));
            Step { label, api, intent, answer: Answer::parse(&answer) }
        };
        probe.steps.into_iter().map(parsed).collect()
    }

    /// A name that no other run uses. Answers show it as `short`.
    pub fn name<T: From<StrBytes>>(&self, short: &str) -> T {
        text(&format!("{}{short}", self.prefix)).into()
    }

    /// Has answers show an id that the broker chose as `<alias>`, so that mixing up two ids is a mismatch.
    pub fn alias(&mut self, real: &str, alias: &str) {
        self.aliases.push((real.into(), format!("<{alias}>")));
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.address)
    }

    pub fn user(&mut self) -> &mut User {
        self.user.as_mut().expect("only the secured run has users")
    }

    /// Creates a topic, and waits until it is served.
    pub fn topic(&mut self, short: &str, partitions: i32, configs: &[(&str, &str)]) -> Topic {
        let name: TopicName = self.name(short);
        let id = self.client.create(&name, partitions, configs);
        self.alias(&id.to_string(), short);
        self.await_partitions(&name, partitions);
        Topic { name, id }
    }

    pub fn absent_topic(&self) -> Topic {
        Topic { name: self.name("absent"), id: UNKNOWN_ID }
    }

    pub fn await_partitions(&mut self, topic: &str, partitions: i32) {
        for index in 0..partitions {
            eventually("a partition is served", || {
                (self.client.offset(topic, index, -1).0 == 0).then_some(())
            });
        }
    }

    pub fn accept<R: Asked>(&mut self, label: &str, request: &R) -> R::Response {
        self.ask(label, Intent::Accept, self.version, request)
    }

    pub fn refuse<R: Asked>(&mut self, label: &str, request: &R) -> R::Response {
        self.ask(label, Intent::Refuse, self.version, request)
    }

    pub fn either<R: Asked>(&mut self, label: &str, request: &R) -> R::Response {
        self.ask(label, Intent::Either, self.version, request)
    }

    /// Compares what another kind of request shows of the script's effects.
    pub fn observe<R: Asked>(&mut self, label: &str, version: i16, request: &R) -> R::Response {
        let user = self.user.take();
        let response = self.ask(label, Intent::Either, version, request);
        if user.is_some() {
            // The super user's requests do not show that a permission is checked.
            self.steps.last_mut().unwrap().api = None;
        }
        self.user = user;
        response
    }

    /// Compares something that the script has worked out from answers.
    pub fn note(&mut self, label: &str, fact: impl Debug) {
        self.keep(label, None, Intent::Either, format!("{:?}", format!("{fact:?}")));
    }

    /// Compares whether the broker answers what `client` has sent, or closes the connection.
    pub fn outcome(&mut self, label: &str, intent: Intent, api: Option<(i16, i16)>, client: &Client) {
        self.keep(label, api, intent, if answers(client) { "answered" } else { "closed" }.into());
    }

    pub fn begin<R: Asked>(&self, version: i16, request: &R) -> Pending<R> {
        let mut client = self.connect();
        Pending { id: client.send(version, request), client, version, request: PhantomData }
    }

    pub fn finish<R: Asked>(&mut self, label: &str, intent: Intent, mut pending: Pending<R>) -> R::Response {
        let response = receive::<R>(&mut pending.client, pending.version, pending.id);
        self.keep_response::<R>(label, intent, pending.version, response)
    }

    pub fn ask<R: Asked>(&mut self, label: &str, intent: Intent, version: i16, request: &R) -> R::Response {
        let client = self.user.as_mut().map_or(&mut self.client, |user| &mut user.client);
        let id = client.send(version, request);
        let response = receive::<R>(client, version, id);
        match (&response, &mut self.user) {
            (None, Some(user)) => user.log_in_again(),
            (None, None) => self.client = Client::connect(&self.address),
            (Some(_), _) => {}
        }
        self.keep_response::<R>(label, intent, version, response)
    }

    fn keep_response<R: Asked>(
        &mut self,
        label: &str,
        intent: Intent,
        version: i16,
        response: Option<R::Response>,
    ) -> R::Response {
        let shown = response.clone().map_or("closed".into(), |mut response| {
            make_comparable(&mut response);
            format!("{response:?}")
        });
        self.keep(label, Some((R::KEY, version)), intent, shown);
        response.unwrap_or_default()
    }

    fn keep(&mut self, label: &str, api: Option<(i16, i16)>, intent: Intent, answer: String) {
        self.steps.push(Step { label: label.into(), api, intent, answer });
    }
}

/// A request whose answer can be kept.
pub trait Asked: Request<Response: Clone + Debug + Default + 'static> {}
impl<R: Request<Response: Clone + Debug + Default + 'static>> Asked for R {}

/// Describes fetched records, and sorts the lists whose entries have no one field to go by.
fn make_comparable(response: &mut dyn Any) {
    fn sort(list: &mut [impl Debug]) {
        list.sort_by_cached_key(|entry| format!("{entry:?}"));
    }
    if let Some(fetched) = response.downcast_mut::<FetchResponse>() {
        fetched.session_id = fetched.session_id.signum().abs();
        for data in fetched.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
            data.records = data.records.take().map(described);
        }
    } else if let Some(found) = response.downcast_mut::<DescribeAclsResponse>() {
        found.resources.iter_mut().for_each(|resource| sort(&mut resource.acls));
        sort(&mut found.resources);
    } else if let Some(deleted) = response.downcast_mut::<DeleteAclsResponse>() {
        deleted.filter_results.iter_mut().for_each(|result| sort(&mut result.matching_acls));
    } else if let Some(found) = response.downcast_mut::<DescribeTransactionsResponse>() {
        let topics = found.transaction_states.iter_mut().flat_map(|state| &mut state.topics);
        topics.for_each(|topic| topic.partitions.sort());
    } else if let Some(offered) = response.downcast_mut::<SaslHandshakeResponse>() {
        sort(&mut offered.mechanisms);
    }
}

fn receive<R: Asked>(client: &mut Client, version: i16, id: i32) -> Option<R::Response> {
    answers(client).then(|| client.receive(version, id))
}

fn answers(client: &Client) -> bool {
    match client.stream.peek(&mut [0]) {
        Ok(bytes) => bytes > 0,
        Err(error) if error.kind() == ErrorKind::ConnectionReset => false,
        Err(error) => panic!("the broker neither answered nor closed the connection: {error}"),
    }
}
