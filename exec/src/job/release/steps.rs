//! The course of a release. Whatever would fail at the end is found out before the long part.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::internal::check_output;
use ggufkit_quant::{ImatrixFormat, Plan};

use super::documents::{Documents, check_documents};
use super::folder::Folder;
use super::input::Input;
use super::judge::Judge;
use super::ladder::Ladder;
use super::manifest::{Judgement, MANIFEST, Part, PartKind, ReleaseFile};
use super::names::{check_tags, is_repository};
use super::outline::{Making, Outline, Wanted, placed};
use super::report::Released;
use super::upload::Uploader;
use super::{Release, Rounding, estimate};
use crate::device::Device;
use crate::job::watch::Watch;
use crate::job::{Note, Refusal};

/// A run that is past its checks.
struct Run<'a> {
    job: &'a Release,
    input: &'a Input,
    outline: &'a Outline,
    folder: Folder,
    uploader: Option<Uploader>,
    /// The parts that the release has so far.
    parts: Vec<Part>,
    /// The tags of those that this run made.
    made: Vec<String>,
    watch: &'a Watch,
}

/// What is left to do.
#[derive(Default)]
struct Work<'o> {
    unmade: Vec<&'o Wanted>,
    /// Quants that were verified on another text, or against other limits.
    unjudged: Vec<Part>,
}

impl Release {
    pub(super) fn execute(&self, device: &Device, watch: &Watch) -> Result<Released> {
        let start = Instant::now();
        if let Some(id) = &self.repository {
            ensure!(is_repository(id), Refusal::NotARepository(id.clone()));
        }
        let uploader = self.upload.as_ref().map(|upload| Uploader::open(upload, watch)).transpose()?;
        let uploaded = uploader.as_ref().map(Uploader::manifest).transpose()?.flatten();
        check_documents(&self.folder)?;
        let folder = Folder::read(&self.folder, uploaded, watch)?;
        let mut input = Input::open(self, watch)?;
        let outline = Outline::of(self, &input, device, watch)?;
        if self.dry_run {
            let mut report = Released::planned(self, &input, &outline);
            report.expected_seconds = Some(estimate::seconds(self, &input, &outline, device));
            report.obstacle = self.check_disk(&Vec::from_iter(&outline.wanted), &folder).err().map(|it| it.to_string());
            return Ok(report);
        }

        input.identify(watch)?;
        let mut run =
            Run { job: self, input: &input, outline: &outline, folder, uploader, parts: vec![], made: vec![], watch };
        let work = run.take_stock()?;
        self.check_disk(&work.unmade, &run.folder)?;
        if let Some(uploader) = &mut run.uploader {
            uploader.prepare()?;
        }
        let _assembly = (!self.is_partial).then(|| run.folder.claim_all()).transpose()?;
        let tags = work.unmade.iter().map(|wanted| &wanted.tag).chain(work.unjudged.iter().map(|part| &part.tag));
        let claims = tags.map(|tag| run.folder.claim(tag)).collect::<Result<Vec<_>>>()?;
        watch.note(Note::KeepsRelease(self.folder.clone()));
        run.make(work, device)?;
        drop(claims);

        let mut report = run.conclude()?;
        report.seconds = Some(start.elapsed().as_secs_f64());
        Ok(report)
    }

    fn check_disk(&self, unmade: &[&Wanted], folder: &Folder) -> Result<()> {
        let (quants, others): (Vec<&Wanted>, _) = unmade.iter().partition(|wanted| wanted.kind == PartKind::Quant);
        let total = |parts: &[&Wanted]| parts.iter().map(|wanted| wanted.size_bytes()).sum::<u64>();
        let largest = quants.iter().map(|wanted| wanted.size_bytes()).max().unwrap_or(0);
        let kept = if self.frees_files() { largest } else { total(&quants) };
        // A calibration's folder is as large as its output.
        let working = if self.rounding == Rounding::Calibrated { largest } else { 0 };
        let needed = total(&others) + kept + working;
        let free = folder.room();
        ensure!(needed <= free, Refusal::NoRoomForRelease { folder: self.folder.clone(), needed, free });
        Ok(())
    }
}

impl<'a> Run<'a> {
    /// Keeps what earlier runs made from this source, quants that are not asked for now included.
    fn take_stock(&mut self) -> Result<Work<'a>> {
        let mut work = Work::default();
        let wanted = &self.outline.wanted;
        for part in self.folder.parts.values().filter(|part| part.source_key == self.input.about.key) {
            let is_of_use = match wanted.iter().find(|wanted| wanted.tag == part.tag) {
                Some(wanted) => wanted.key == part.key,
                None => !self.job.is_partial && !part.has_failed(),
            };
            if !is_of_use {
                continue;
            }
            let is_judged = part.judgement.as_ref().is_none_or(|judgement| judgement.key == self.outline.judgement_key);
            let is_here = self.folder.has(part, self.watch)?;
            let is_uploaded = self.uploader.as_ref().is_some_and(|uploader| uploader.has(part));
            if is_judged && (is_here || is_uploaded) {
                self.parts.push(part.clone());
            } else if is_here && !part.has_failed() {
                work.unjudged.push(part.clone());
            }
        }
        let found = || self.parts.iter().chain(&work.unjudged);
        work.unmade = wanted.iter().filter(|wanted| found().all(|part| part.tag != wanted.tag)).collect();

        let found = found().filter(|part| part.kind == PartKind::Quant && !part.has_failed());
        let unmade = work.unmade.iter().filter(|wanted| wanted.kind == PartKind::Quant);
        let found = found.map(|part| (&*part.tag, &*part.files[0].path));
        check_tags(&Vec::from_iter(found.chain(unmade.map(|wanted| (&*wanted.tag, &*wanted.files[0].path)))))?;
        for file in work.unmade.iter().flat_map(|wanted| &wanted.files) {
            let path = self.folder.path.join(&file.path);
            if path.exists() {
                check_output(&path)?;
            }
        }
        Ok(work)
    }

    fn make(&mut self, work: Work, device: &Device) -> Result<()> {
        for part in self.parts.clone() {
            self.publish(&part)?;
        }
        if work.unmade.is_empty() && work.unjudged.is_empty() {
            return Ok(());
        }

        let source = self.input.whole(self.watch)?;
        let judge = Judge::new(&self.job.verification, self.outline, &source, device, self.watch)?;
        let mut ladder = Ladder::new(self.job, self.outline, &source, device, self.watch)?;
        self.judge_again(work.unjudged, &judge)?;

        let mut quants = Vec::new();
        let mut plans = Vec::new();
        for wanted in work.unmade {
            let path = self.folder.work(&wanted.tag).join(&wanted.files[0].path);
            match &wanted.making {
                Making::Quant { quant, .. } => {
                    plans.push(ladder.plan(quant, &self.folder)?);
                    quants.push(wanted);
                    continue;
                }
                Making::Imatrix => ladder.imatrix()?.write(&path, ImatrixFormat::Gguf)?,
                Making::Conversion(conversion) => {
                    let mut conversion = conversion.clone();
                    conversion.outputs[0].path = path.clone();
                    conversion.execute(device, self.watch)?;
                }
            }
            self.finish(wanted, wanted.files.clone(), &[path], None)?;
            self.publish_last(1)?;
        }

        let mut done = 0;
        while done < plans.len() {
            let group = done..done + ladder.group_len(&plans[done..], self.folder.room())?;
            self.make_group(&quants[group.clone()], &plans[group.clone()], &ladder, &judge)?;
            done = group.end;
        }
        Ok(())
    }

    /// Quants are verified in their working folders, so one that fails never appears in the release.
    fn make_group(&mut self, quants: &[&Wanted], plans: &[Plan], ladder: &Ladder, judge: &Judge) -> Result<()> {
        let tags: Vec<_> = quants.iter().map(|wanted| &*wanted.tag).collect();
        self.watch.note(Note::Making(tags.join(", ")));
        let calibrators = ladder.write(&tags, plans, &self.folder)?;
        let paths = |plan: &Plan| Vec::from_iter(plan.layout().files().iter().map(|file| file.path.clone()));
        let judgements = judge.run(&Vec::from_iter(plans.iter().map(|plan| paths(plan).remove(0))))?;
        for ((wanted, plan), judgement) in quants.iter().zip(plans).zip(judgements) {
            self.finish(wanted, placed(plan.layout(), &wanted.tag), &paths(plan), Some(judgement))?;
        }
        calibrators.into_iter().try_for_each(|calibrator| calibrator.clean_up())?;
        self.publish_last(quants.len())
    }

    /// Takes the files that were `made` into the release as `files`, or deletes them if they failed.
    fn finish(
        &mut self,
        wanted: &Wanted,
        files: Vec<ReleaseFile>,
        made: &[PathBuf],
        judgement: Option<Judgement>,
    ) -> Result<()> {
        let mut part = Part {
            kind: wanted.kind,
            tag: wanted.tag.clone(),
            source_key: self.input.about.key.clone(),
            key: wanted.key.clone(),
            files: Vec::new(),
            has_fallbacks: wanted.has_fallbacks,
            judgement,
        };
        for (file, path) in files.into_iter().zip(made) {
            if part.has_failed() {
                std::fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
            } else {
                part.files.push(ReleaseFile::of(path, file.path, self.watch)?);
            }
        }
        self.folder.finish(part.clone(), made)?;
        self.made.push(part.tag.clone());
        self.parts.push(part);
        Ok(())
    }

    fn judge_again(&mut self, parts: Vec<Part>, judge: &Judge) -> Result<()> {
        if parts.is_empty() {
            return Ok(());
        }
        let firsts: Vec<_> = parts.iter().map(|part| self.folder.path.join(&part.files[0].path)).collect();
        for (mut part, judgement) in parts.into_iter().zip(judge.run(&firsts)?) {
            part.judgement = Some(judgement);
            if part.has_failed() {
                part.files.drain(..).try_for_each(|file| self.folder.delete(&file.path))?;
            }
            self.folder.finish(part.clone(), &[])?;
            self.publish(&part)?;
            self.parts.push(part);
        }
        Ok(())
    }

    fn publish_last(&mut self, count: usize) -> Result<()> {
        self.parts[self.parts.len() - count..].to_vec().iter().try_for_each(|part| self.publish(part))
    }

    /// Uploads `part`, if that is asked for and the hub lacks it.
    fn publish(&mut self, part: &Part) -> Result<()> {
        let Some(uploader) = self.uploader.as_mut().filter(|_| !part.has_failed()) else { return Ok(()) };
        uploader.send_part(part, &self.folder)?;
        if self.job.frees_files() && part.kind == PartKind::Quant {
            part.files.iter().try_for_each(|file| self.folder.delete(&file.path))?;
        }
        Ok(())
    }

    /// Writes the card and the other small files, unless the run is partial or no quant passed.
    fn conclude(mut self) -> Result<Released> {
        self.parts.sort_by_key(|part| (part.kind, part.size_bytes(), part.tag.clone()));
        let has_quant = self.parts.iter().any(|part| part.kind == PartKind::Quant && !part.has_failed());
        let mut report = Released::of(self.job, self.input, &self.parts, &self.made);
        if !self.job.is_partial && has_quant {
            let repository = self.job.repository.clone().or(self.uploader.as_ref().map(Uploader::id));
            let documents = Documents::new(self.input, self.outline, &self.parts, &self.folder, repository);
            let remote_card = self.uploader.as_ref().map(Uploader::card).transpose()?.flatten();
            report.documents = documents.write(remote_card, self.watch)?;
            self.folder.tidy(self.folder.parts.keys().map(String::as_str))?;
            self.folder.unfinished().into_iter().for_each(|work| self.watch.note(Note::Unfinished(work)));
            self.warn_of_strays(&self.folder.path.display().to_string(), self.folder.models());
            if let Some(uploader) = &mut self.uploader {
                uploader.send_documents(&report.documents, &self.folder)?;
                let (address, paths) = (format!("hf://{}", uploader.id()), uploader.paths());
                self.warn_of_strays(&address, paths);
            }
        } else if !self.job.is_partial && self.folder.path.join(MANIFEST).exists() {
            self.watch.note(Note::CardOutdated);
        }
        report.upload = self.uploader.map(Uploader::summary);
        Ok(report)
    }

    fn warn_of_strays(&self, place: &str, paths: Vec<String>) {
        let is_ours = |path: &str| self.parts.iter().flat_map(|part| &part.files).any(|file| file.path == path);
        let strays = paths.into_iter().filter(|path| path.ends_with(".gguf") && !is_ours(path));
        let mut files: Vec<_> = strays.map(PathBuf::from).collect();
        files.sort();
        if !files.is_empty() {
            self.watch.note(Note::NotOfRelease { place: place.into(), files });
        }
    }
}
