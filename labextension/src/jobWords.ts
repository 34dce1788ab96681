/** How jobs and arrays are put to people. */
import { trans } from './translation';
import { IJob, IJobArray } from './wire';
import { duration, size, timeOfDay } from './words';

export function stateName(state: string): string {
  const names: Record<string, string> = {
    queued: trans.__('queued'),
    running: trans.__('running'),
    paused: trans.__('paused'),
    done: trans.__('done'),
    failed: trans.__('failed'),
    cancelled: trans.__('cancelled')
  };
  return names[state] ?? state;
}

export function hasEnded(job: IJob): boolean {
  return ['done', 'failed', 'cancelled'].includes(job.state);
}

export function labelOf(job: IJob): string {
  return job.array ? `${job.array}_${job.index}` : job.id;
}

export function jobState(job: IJob): string {
  if (job.timed_out) {
    return job.time_limit ? trans.__('timed out after %1', duration(job.time_limit)) : trans.__('timed out');
  }
  if (job.stopping && !hasEnded(job)) {
    return trans.__('stopping');
  }
  if (job.interrupted) {
    return trans.__('interrupted by a shutdown');
  }
  const withCode = job.state === 'failed' && job.exit_code !== null;
  return withCode ? trans.__('failed with exit code %1', job.exit_code) : stateName(job.state);
}

export function counts(array: IJobArray): string {
  return Object.entries(array.counts)
    .map(([state, count]) => trans.__('%1 %2', count, stateName(state)))
    .join(', ');
}

export function times(job: IJob | IJobArray, now: number): string {
  if (!job.started) {
    return trans.__('Submitted at %1', timeOfDay(job.submitted));
  }
  const [start, length] = [timeOfDay(job.started), duration((job.ended ?? now) - job.started)];
  const text = job.ended ? trans.__('Started at %1, took %2', start, length) : trans.__('Started at %1, %2 ago', start, length);
  const paused = 'time_paused' in job ? job.time_paused + (job.paused_since ? now - job.paused_since : 0) : 0;
  return paused >= 1 ? trans.__('%1, paused for %2', text, duration(paused)) : text;
}

export function memoryUse({ peak_memory, enough }: IJob | IJobArray): string {
  if (enough) {
    return trans.__('Used up to %1, so a share of %2 is enough', size(peak_memory), enough);
  }
  return peak_memory ? trans.__('Used up to %1', size(peak_memory)) : '';
}
