//! Examines one log, and mends it if need be.

use std::io;
use std::rc::Rc;

use super::Finding;
use super::remains::Remains;
use super::salvage::Salvage;
use crate::platform::Platform;
use crate::storage::checkpoint::Mark;
use crate::storage::compaction::swap;
use crate::storage::folder::{self, Folder};
use crate::storage::journal_scan::Entry;
use crate::storage::log_recovery::{Marks, recover_log};
use crate::storage::shared::Shared;
use crate::storage::{Damage, Derived, LogSpec, StorageError, inspect};
use crate::types::Offset;

/// One log, and what the journal's folder says of it.
pub struct Patient<'a, P: Platform> {
    pub shared: &'a Rc<Shared<P>>,
    pub spec: &'a LogSpec,
    pub folder: Folder,
    pub mark: Option<Mark>,
    pub entries: Vec<Entry>,
}

impl<P: Platform> Patient<'_, P> {
    /// Recovers it as a start would, or else says what is wrong.
    pub async fn recover<D: Derived>(
        &self,
        remains: &Remains,
        has_peers: bool,
        report: &dyn Fn(Finding),
    ) -> Result<Result<Option<Mark>, Vec<String>>, StorageError> {
        let Self { shared, spec, folder, mark, entries } = self;
        match folder.list::<P>().await? {
            Some(names) => {
                let problems = self.examine(&names, !has_peers, report).await?;
                if !problems.is_empty() {
                    return Ok(Err(problems));
                }
            }
            None if remains.marks_lost && mark.is_none() => {
                return Ok(Err(vec![Damage::whole(&folder.0, "the folder is missing").to_string()]));
            }
            // It has never had a record, or it is on a drive that we were not given.
            None if mark.is_none() && entries.is_empty() => return Ok(Ok(None)),
            None => {}
        }
        let recovered = match recover_log::<P, D>(
            shared,
            spec,
            mark.as_ref(),
            entries,
            Marks::lost_if(remains.marks_lost),
        )
        .await
        {
            Err(StorageError::Damaged(damage)) => return Ok(Err(vec![damage.to_string()])),
            outcome => outcome?.mark,
        };
        let doubt = recovered.as_ref().filter(|_| !has_peers).and_then(|Mark { layout, .. }| {
            let has_odd_gap = mark.is_none() && layout.active().skips && !spec.config.compact;
            let may_lack_marker = remains.entries_lost && layout.transactions.open().len() > 0;
            let doubts = [
                (has_odd_gap, "its last segment skips offsets"),
                (may_lack_marker, "the end of a transaction may be lost"),
            ];
            doubts.into_iter().find_map(|(holds, doubt)| holds.then_some(doubt))
        });
        Ok(doubt.map_or(Ok(recovered), |doubt| Err(vec![Damage::whole(&folder.0, doubt).to_string()])))
    }

    /// What is wrong with the files of a folder that has these `names`.
    async fn examine(
        &self,
        names: &[String],
        with_notes: bool,
        report: &dyn Fn(Finding),
    ) -> io::Result<Vec<String>> {
        let Self { spec, folder, mark, .. } = self;
        let named = folder.identity::<P>().await?;
        if named != Some(spec.id.topic.to_string()) {
            if named.is_some() && mark.is_none() {
                let problem = "it names another topic, so it is renamed to stray.*";
                report(Finding::Damage(Damage::whole(&folder.0, problem).to_string()));
                report(Finding::Cut(spec.name(), Offset(0)));
                return Ok(Vec::new());
            }
            folder.write_identity::<P>(spec.id.topic).await?;
            folder.settle::<P>().await?;
        }
        if let Some(mark) = mark {
            swap::recover::<P>(folder, &mark.layout, names).await?;
        }
        Ok(inspect::flaws::<P>(folder, spec.id, mark.clone(), with_notes).await)
    }

    /// Has the next start fence it, so that it is copied again.
    pub async fn condemn(&self) -> io::Result<()> {
        if self.folder.list::<P>().await?.is_none() {
            return Ok(());
        }
        self.folder.condemn::<P>().await
    }

    /// Rewrites its damaged segments, and derives all else from them anew. Its old mark no longer fits then, so the
    /// folder is left condemned for whoever saves the new one.
    pub async fn mend<D: Derived>(
        &self,
        remains: &Remains,
        report: &dyn Fn(Finding),
    ) -> Result<Option<Mark>, StorageError> {
        let Self { shared, spec, folder, .. } = self;
        let known = self.mark.as_ref().map(|mark| &mark.layout);
        let start = known.map(|layout| layout.start).or((!remains.marks_lost).then_some(Offset(0)));
        let is_empty = |names: Vec<String>| folder::segment_bases(&names).next().is_none();
        if known.is_none() && self.entries.is_empty() && folder.list::<P>().await?.is_none_or(is_empty) {
            report(Finding::Cut(spec.name(), Offset(0)));
        }
        P::create_dir(&folder.0).await?;
        folder.condemn::<P>().await?;
        let salvage = Salvage::begin::<P>(spec, folder, known, start, &self.entries).await?;
        salvage.carry_out::<P>(remains.entries_lost, report).await?;
        Ok(recover_log::<P, D>(shared, spec, None, &[], Marks::Outdated).await?.mark)
    }
}
