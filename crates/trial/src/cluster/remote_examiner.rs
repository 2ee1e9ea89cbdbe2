//! Examines the processes on one host, or below one prefix, when a keeper elsewhere asks.

use crate::examiner::Examiner;
use crate::wire::{HostScene, Question};
use hangdog_judge::hosts::Packed;
use hangdog_model::Scene;

pub struct RemoteExaminer {
    pub examiner: Examiner,
    glanced: Option<Scene>,
    /// Whether to send a scene that shows a rank at work.
    tells_all: bool,
}

impl RemoteExaminer {
    pub fn new(examiner: Examiner, tells_all: bool) -> RemoteExaminer {
        RemoteExaminer { examiner, glanced: None, tells_all }
    }

    /// Leaves the arrivals to be filled in.
    pub fn answer(&mut self, question: &Question, keep_going: &mut dyn FnMut() -> bool) -> HostScene {
        if question.is_fresh {
            self.examiner.forget();
        }
        self.examiner.heed(&question.judging);
        let earlier = self.glanced.take().filter(|_| question.depth.is_some() && !question.is_last());
        let mut scene = earlier.unwrap_or_else(|| self.examiner.glance());
        let mut has_traced = false;
        match question.depth {
            Some(depth) => has_traced = self.examiner.deepen(&mut scene, depth, keep_going),
            None => self.glanced = Some(scene.clone()),
        }
        if !self.tells_all && !question.is_last() && self.examiner.case(&scene).has_rank_at_work() {
            return HostScene { has_traced, ..HostScene::default() };
        }
        let clients = self.examiner.reader.clients(|_, _| true).into_iter();
        let offers = clients.flat_map(|(pid, client)| client.tickets.into_iter().map(move |ticket| (ticket, pid)));
        if !self.tells_all {
            // Every host has these addresses.
            for process in &mut scene.processes {
                process.connections.retain(|connection| !connection.local.ip().is_loopback());
            }
        }
        HostScene { scene: Some(Packed::new(scene)), arrivals: Vec::new(), offers: offers.collect(), has_traced }
    }
}
