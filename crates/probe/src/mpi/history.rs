//! Puts a ledger's communicators, sites and collectives into the form in which every rank's history is compared.

use super::{Reader, datatypes};
use hangdog_model::{CallKind, CallSite, Frame, Group, MpiAction, MpiOperation, PastCall};
use hangdog_mpi::ledger::{Communicator, PythonLine, RECENT_COLLECTIVES, Site, WORLD_ID, text};
use std::collections::{HashMap, HashSet};

fn python_frame(it: &PythonLine) -> Frame {
    let line = u32::try_from(it.line).ok().filter(|&line| line > 0);
    Frame { function: text(&it.function), file: Some(text(&it.file)), line, python: true, ..Frame::default() }
}

impl Reader<'_> {
    /// Its place in the history.
    pub(super) fn site(&mut self, site: Site) -> usize {
        let sites = &mut self.rank.history.sites;
        *self.sites.entry(bytemuck::cast(site)).or_insert_with(|| {
            let line = (site.python_line as usize).checked_sub(1).and_then(|it| self.ledger.books.python_lines.get(it));
            let frames = (self.frames_at)(site.address, line.map(python_frame));
            // Addresses differ from rank to rank.
            sites.push(CallSite { id: crate::digest(Vec::from_iter(frames.iter().map(Frame::site))), frames });
            sites.len() - 1
        })
    }

    /// One that the job has not named goes by where it was made.
    pub(super) fn add_group(&mut self, entry: &Communicator, members: &[u32]) {
        let site = self.site(entry.made_at);
        let by_its_site = || Some(self.rank.at(site)).filter(|at| !at.is_empty()).map(|at| format!("made{at}"));
        let label = Some(text(&entry.name)).filter(|name| !name.is_empty()).or_else(by_its_site);
        let name = if entry.id == WORLD_ID { Group::DEFAULT.to_owned() } else { format!("{:08x}", entry.id >> 32) };
        let made_at = self.rank.history.sites[site].id;
        self.rank.history.groups.push(Group { name, label, members: Group::runs(members.iter().copied()), made_at });
    }

    /// `unfinished` are the operations that are under way.
    pub(super) fn add_collectives(&mut self, unfinished: &[&MpiOperation]) {
        let unfinished = unfinished.iter().filter(|it| matches!(it.action, MpiAction::Collective { .. }));
        let unfinished = HashSet::<_>::from_iter(unfinished.map(|it| (it.communicator, it.number)));
        let (made, mut kinds) = (self.ledger.books.collectives_made, HashMap::new());
        for turn in made.saturating_sub(RECENT_COLLECTIVES as u64)..made {
            let past = &self.ledger.books.collectives[turn as usize % RECENT_COLLECTIVES];
            let Some(it) = self.operation(&past.operation) else { continue };
            let MpiAction::Collective { root, .. } = it.action else { continue };
            let key = (past.operation.function, it.communicator, it.site, root, past.count, past.datatype);
            let kind = *kinds.entry(key).or_insert_with(|| {
                let each = || datatypes::bytes(self.ledger.header.abi, past.datatype, self.memory);
                let bytes = u64::try_from(past.count).ok().and_then(|count| count.checked_mul(each()?));
                let (group, site, op) = (it.communicator, it.site, it.function.clone());
                self.rank.history.kinds.push(CallKind { group, site, op, root, bytes, ..CallKind::default() });
                self.rank.history.kinds.len() as u32 - 1
            });
            let finished = !unfinished.contains(&(it.communicator, it.number));
            self.rank.history.calls.push(PastCall { kind, number: it.number, finished });
        }
        self.rank.history.is_whole = self.rank.history.calls.len() as u64 == made;
    }
}
