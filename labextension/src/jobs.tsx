/** The user's jobs and arrays, each job with the end of its log. */
import React, { useEffect, useRef, useState } from 'react';

import { Actions } from './actions';
import { counts, hasEnded, jobState, labelOf, memoryUse, times } from './jobWords';
import { Model } from './model';
import { Prose } from './prose';
import { trans } from './translation';
import { IJob, IJobArray } from './wire';
import { sentence } from './words';

interface IProps {
  model: Model;
  actions: Actions;
}

const JOBS_AT_A_TIME = 50;
const FOLLOW_MS = 1500;

function Log({ model, job }: { model: Model; job: IJob }): React.ReactElement {
  const [text, setText] = useState('');
  const box = useRef<HTMLPreElement>(null);
  const follow = useRef(true);
  useEffect(() => {
    const load = () =>
      void model.request<{ text: string }>(`jobs/${job.id}/logs`).then(
        answer => setText(answer.text || trans.__('No output yet.')),
        (error: Error) => setText(error.message)
      );
    load();
    const timer = job.state === 'running' ? setInterval(load, FOLLOW_MS) : undefined;
    return () => clearInterval(timer);
  }, [job.id, job.state]);
  useEffect(() => {
    if (follow.current) {
      box.current?.scrollTo(0, box.current.scrollHeight);
    }
  }, [text]);
  return (
    <pre
      ref={box}
      role="log"
      aria-live="off"
      aria-label={trans.__('Output of job %1', labelOf(job))}
      tabIndex={0}
      onScroll={({ currentTarget: at }) => {
        follow.current = at.scrollHeight - at.scrollTop - at.clientHeight < 4;
      }}
    >
      {text}
    </pre>
  );
}

function Details({ lines }: { lines: (string | null)[] }): React.ReactElement {
  return (
    <>
      {lines.map((line, position) => line && <Prose key={position} className="gpufrac-detail" text={line} />)}
    </>
  );
}

function Job({ model, actions, job }: IProps & { job: IJob }): React.ReactElement {
  const [open, setOpen] = useState(false);
  const label = labelOf(job);
  const parameters = Object.entries(job.parameters ?? {}).map(([name, value]) => `${name}=${value}`);
  return (
    <li className="gpufrac-job">
      {!job.array && (
        <p className="gpufrac-name" title={job.name}>
          {job.name}
        </p>
      )}
      <p>{trans.__('Job %1 · %2 · share %3', label, jobState(job), job.share)}</p>
      {parameters.length > 0 && <p className="gpufrac-parameters">{parameters.join(', ')}</p>}
      <Details lines={[job.reason && sentence(job.reason), times(job, model.now), memoryUse(job)]} />
      <div className="gpufrac-buttons">
        {job.started !== null && (
          <button aria-label={trans.__('Logs of job %1', label)} aria-expanded={open} onClick={() => setOpen(!open)}>
            {trans.__('Logs')}
          </button>
        )}
        {actions.outputOf(job) && (
          <button aria-label={trans.__('Open the output of job %1', label)} onClick={() => actions.openOutput(job)}>
            {trans.__('Open output')}
          </button>
        )}
        {!hasEnded(job) && (
          <button aria-label={trans.__('Cancel job %1', label)} onClick={() => void actions.cancel(job)}>
            {trans.__('Cancel')}
          </button>
        )}
        {job.state === 'failed' && !job.rerun_as && job.kind !== 'call' && (
          <button aria-label={trans.__('Rerun job %1', label)} onClick={() => actions.rerun(job.id)}>
            {trans.__('Rerun')}
          </button>
        )}
      </div>
      {open && <Log model={model} job={job} />}
    </li>
  );
}

function Members({ model, actions, array }: IProps & { array: IJobArray }): React.ReactElement {
  const [jobs, setJobs] = useState<IJob[]>([]);
  const [shown, setShown] = useState(JOBS_AT_A_TIME);
  useEffect(() => {
    let wanted = true;
    model.request<IJob[]>(`jobs/${array.id}`).then(
      answer => wanted && setJobs(answer),
      () => undefined // the array has just been forgotten, and its row is about to go
    );
    return () => void (wanted = false);
  }, [array.id, counts(array), array.reason]);
  return (
    <ul aria-label={trans.__('Jobs of array %1', array.id)}>
      {jobs.slice(0, shown).map(job => (
        <Job key={job.id} model={model} actions={actions} job={job} />
      ))}
      {jobs.length > shown && (
        <li>
          <button onClick={() => setShown(shown + JOBS_AT_A_TIME)}>{trans.__('Show more')}</button>
        </li>
      )}
    </ul>
  );
}

function JobArray({ model, actions, array }: IProps & { array: IJobArray }): React.ReactElement {
  const [open, setOpen] = useState(false);
  const { done = 0, failed = 0, cancelled = 0 } = array.counts;
  const total = Object.values(array.counts).reduce((sum, count) => sum + count);
  return (
    <li className="gpufrac-job">
      <p className="gpufrac-name" title={array.name}>
        {array.name}
      </p>
      <p>{trans.__('Array %1 · %2', array.id, counts(array))}</p>
      {array.ended === null && (
        <progress aria-label={trans.__('Jobs that have ended')} value={done + failed + cancelled} max={total} />
      )}
      <Details lines={[array.reason && sentence(array.reason), times(array, model.now), memoryUse(array)]} />
      <div className="gpufrac-buttons">
        <button aria-label={trans.__('Jobs of array %1', array.id)} aria-expanded={open} onClick={() => setOpen(!open)}>
          {trans.__('Jobs')}
        </button>
        {array.ended === null && (
          <button aria-label={trans.__('Cancel array %1', array.id)} onClick={() => void actions.cancel(array)}>
            {trans.__('Cancel')}
          </button>
        )}
        {failed > 0 && array.kind !== 'call' && (
          <button aria-label={trans.__('Rerun the failures of array %1', array.id)} onClick={() => actions.rerun(array.id)}>
            {trans.__('Rerun failures')}
          </button>
        )}
      </div>
      {open && <Members model={model} actions={actions} array={array} />}
    </li>
  );
}

/** What has not ended comes first, and then what ended last. */
export function Jobs({ model, actions }: IProps): React.ReactElement {
  const entries = model.jobsAndArrays.sort(
    (a, b) => (b.ended ?? Number.MAX_VALUE) - (a.ended ?? Number.MAX_VALUE) || b.submitted - a.submitted
  );
  return (
    <>
      <h3>{trans.__('Jobs')}</h3>
      {!entries.length && (
        <p className="gpufrac-detail">
          {trans.__('You have no jobs. Choose “Run as GPU job” in a notebook’s toolbar, or begin a cell with:')}{' '}
          <code>%%gpufrac submit --gpu 0.5</code>
        </p>
      )}
      <ul aria-label={trans.__('Jobs')}>
        {entries.map(entry =>
          'counts' in entry ? (
            <JobArray key={entry.id} model={model} actions={actions} array={entry} />
          ) : (
            <Job key={entry.id} model={model} actions={actions} job={entry} />
          )
        )}
      </ul>
    </>
  );
}
