//! `weirlog cluster rebalance` and `weirlog cluster drain`.
//!
//! The cluster holds all their state. A run plans from where the moves under way will lead and takes those moves
//! on as its own, so it continues one that was interrupted.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_lite::future::or;
use indicatif::HumanBytes;
use serde::Serialize;

use super::describe::moves_table;
use super::progress::{Progress, Sizes};
use super::survey::Survey;
use super::throttle::{self, Rate, parse_rate};
use crate::cli::output::{counted, note, print, print_json, some_of, warn};
use crate::cli::remote::Cluster;
use crate::client::{BrokerState, Move};
use crate::platform::Platform;
use crate::platform::uring::Uring;
use crate::types::NodeId;

/// More would only share the same rate, and keep more partitions on both their old and their new brokers.
const MOVES_AT_ONCE: usize = 100;
const POLL: Duration = Duration::from_millis(100);
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);
/// How long the broker that we ask may take to learn of the last move's end.
const SETTLE_LIMIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// Show the moves, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Bytes a second that each broker may send, and receive, for the moves; or `none`
    #[arg(long, value_name = "RATE", default_value = "50MiB", value_parser = parse_rate)]
    throttle: Rate,
}

#[derive(Clone, Copy)]
pub enum Goal {
    Rebalance,
    Drain(NodeId),
}

struct Plan {
    survey: Survey,
    /// Those under way and those to start, in order of name.
    moves: Vec<Move>,
    to_start: Vec<Move>,
}

#[derive(Serialize)]
struct Report<'a> {
    dry_run: bool,
    copies: usize,
    bytes: u64,
    moves: &'a [Move],
}

pub async fn run(
    cluster: &mut Cluster,
    goal: Goal,
    args: Args,
    json: bool,
    interruption: impl Future<Output = ExitCode>,
) -> Result<ExitCode> {
    let is_dry = args.dry_run;
    let interrupted = async {
        let status = interruption.await;
        if !is_dry {
            note(
                "Interrupted. Moves that have started go on. Run this again to finish, and to clear the throttle.",
            );
        }
        Ok(status)
    };
    or(interrupted, async { reach(cluster, goal, args, json).await.map(|()| ExitCode::SUCCESS) }).await
}

async fn reach(cluster: &mut Cluster, goal: Goal, args: Args, json: bool) -> Result<()> {
    // Planned before the cordon, so that a drain that cannot succeed changes nothing.
    let mut plan = Plan::make(cluster, goal).await?;
    match goal {
        Goal::Drain(id) if !args.dry_run => {
            cordon(cluster, id, plan.survey.broker(id)?.state).await?;
            plan = Plan::make(cluster, goal).await?;
        }
        Goal::Drain(_) => {}
        Goal::Rebalance => plan.warn_of_brokers_left_out(),
    }
    let sizes = Sizes::of(cluster, &plan.moves).await;
    let copies = plan.moves.iter().map(|found| found.added().count()).sum();
    let report =
        Report { dry_run: args.dry_run, copies, bytes: sizes.to_copy(&plan.moves), moves: &plan.moves };
    if !args.dry_run {
        carry_out(cluster, &plan, &sizes, args.throttle)
            .await
            .context("the moves are unfinished; run this again to go on, and to clear the throttle")?;
        finish(cluster, &plan).await?;
    }
    if json {
        return print_json(&report);
    }
    print(report.text(goal))?;
    match goal {
        Goal::Drain(id) if !args.dry_run => {
            print(next_steps(cluster, id, plan.survey.broker(id)?.state).await)
        }
        _ => Ok(()),
    }
}

async fn cordon(cluster: &mut Cluster, id: NodeId, state: BrokerState) -> Result<()> {
    match cluster.set_cordon(id, true).await {
        Ok(()) => note(&format!("Broker {id} is cordoned, so that it gets no new replicas.")),
        Err(error) if state == BrokerState::Down && error.code().is_some() => {
            warn(&format!("broker {id} is down and stays uncordoned: {error}"));
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

impl Plan {
    async fn make(cluster: &mut Cluster, goal: Goal) -> Result<Self> {
        // In this order, a move that ends in between is still known by its target.
        let under_way = cluster.moves().await?;
        let survey = Survey::take(cluster).await?;
        let layout = survey.layout(&under_way);
        let to_start = match goal {
            Goal::Rebalance => layout.rebalance()?,
            Goal::Drain(id) => survey.broker(id).and_then(|_| layout.drain(id))?,
        };
        let mut moves: BTreeMap<_, _> =
            under_way.into_iter().map(|found| (found.name.clone(), found)).collect();
        for planned in &to_start {
            moves.entry(planned.name.clone()).or_insert_with(|| planned.clone()).to.clone_from(&planned.to);
        }
        let leaderless = survey.partitions().filter(|(_, partition)| partition.leader_id.is_none());
        let stuck: Vec<_> =
            leaderless.map(|(name, _)| name).filter(|name| moves.contains_key(name)).collect();
        if !stuck.is_empty() {
            bail!(
                "these partitions have no leader to copy from: {}. Start their brokers first",
                some_of(stuck)
            );
        }
        Ok(Self { survey, moves: moves.into_values().collect(), to_start })
    }

    fn warn_of_brokers_left_out(&self) {
        for (id, broker) in &self.survey.brokers {
            match broker.state {
                BrokerState::Active => {}
                BrokerState::Cordoned => {
                    warn(&format!("broker {id} is cordoned, so nothing moves to it or from it"))
                }
                BrokerState::Silent | BrokerState::Down => {
                    warn(&format!("broker {id} is down, so nothing moves to it or from it"))
                }
            }
        }
    }
}

async fn carry_out(cluster: &mut Cluster, plan: &Plan, sizes: &Sizes, rate: Rate) -> Result<()> {
    if plan.moves.is_empty() {
        return Ok(());
    }
    match rate.0 {
        Some(rate) => throttle::set(cluster, &plan.moves, rate).await?,
        None => throttle::clear(cluster).await?,
    }
    // A new target for a move under way goes first: the old one may wait for ever on a broker that is gone.
    let under_way = cluster.moves().await?;
    let is_under_way =
        |planned: &Move| under_way.binary_search_by(|found| found.name.cmp(&planned.name)).is_ok();
    let (redirected, fresh): (Vec<_>, Vec<_>) = plan.to_start.iter().cloned().partition(is_under_way);
    for moves in redirected.chunks(MOVES_AT_ONCE) {
        cluster.start_moves(moves).await?;
    }
    let (mut waiting, mut progress) = (fresh.as_slice(), Progress::new(sizes, &plan.moves));
    let mut progress_due = Uring::now();
    loop {
        let under_way = cluster.moves().await?;
        let is_done = under_way.is_empty() && waiting.is_empty();
        if is_done || Uring::now() >= progress_due {
            progress_due = Uring::now() + PROGRESS_PERIOD;
            progress.update(cluster, &under_way, waiting).await;
        }
        if is_done {
            return Ok(());
        }
        let room = MOVES_AT_ONCE.saturating_sub(under_way.len()).min(waiting.len());
        if room > 0 {
            cluster.start_moves(&waiting[..room]).await?;
            waiting = &waiting[room..];
        }
        Uring::sleep(POLL).await;
    }
}

async fn finish(cluster: &mut Cluster, plan: &Plan) -> Result<()> {
    throttle::clear(cluster).await.context("cannot clear the throttle; run this again")?;
    let waiting = cluster.elect_preferred_leaders().await?;
    if !waiting.is_empty() {
        warn(&format!("the preferred leaders of these partitions are not in sync: {}", some_of(waiting)));
    }
    let targets: BTreeMap<_, _> = plan.moves.iter().map(|found| (&found.name, &found.to)).collect();
    let deadline = Uring::now() + SETTLE_LIMIT;
    loop {
        let survey = Survey::take(cluster).await?;
        // An internal topic may have been widened since.
        let astray = survey.partitions().filter(|(name, partition)| {
            let is_there = |to: &&Vec<NodeId>| partition.replicas.starts_with(to);
            !targets.get(name).is_none_or(is_there)
        });
        let astray: Vec<_> = astray.map(|(name, _)| name).collect();
        if astray.is_empty() {
            return Ok(());
        }
        if Uring::now() >= deadline {
            bail!("another client cancelled or changed the moves of {}. Run this again", some_of(astray));
        }
        Uring::sleep(POLL).await;
    }
}

impl Report<'_> {
    fn text(&self, goal: Goal) -> String {
        let (partitions, copies) = (counted(self.moves.len(), "partition"), counted(self.copies, "replica"));
        let bytes = HumanBytes(self.bytes);
        match (self.moves, self.dry_run, goal) {
            ([], _, Goal::Rebalance) => "The cluster is balanced. Nothing needs to move.\n".into(),
            ([], _, Goal::Drain(id)) => format!("Broker {id} holds no replicas.\n"),
            (moves, true, _) => {
                let table = moves_table("PARTITION", moves);
                format!("{table}\nThis would change {partitions}, and copy {copies} ({bytes}).\n")
            }
            (_, false, _) => format!("Changed {partitions}, and copied {copies} ({bytes}).\n"),
        }
    }
}

async fn next_steps(cluster: &mut Cluster, id: NodeId, state: BrokerState) -> String {
    let is_running = state != BrokerState::Down;
    let is_voter = cluster.describe_quorum().await.is_ok_and(|quorum| quorum.voters.contains(&id));
    let steps = [
        is_voter.then(|| format!("  weirlog cluster voter remove {id}\n")),
        is_running.then(|| "  stop the broker\n".to_owned()),
        Some(format!("  weirlog cluster remove {id}\n")),
        Some(format!("To keep it instead:\n  weirlog cluster uncordon {id}\n")),
    ];
    format!("To take broker {id} out of the cluster:\n{}", steps.into_iter().flatten().collect::<String>())
}
