/** How sizes and states are put to people. */
import { IClaim, IProcess, IState } from './model';
import { trans } from './translation';
import { STATES, WAITS } from './wire';

const MiB = 2 ** 20;
const GiB = 2 ** 30;

const ON_MIG = {
  own: 'You have a MIG instance of your own. Its processes cannot be parked, so their memory is never lent.',
  lent: 'Nothing of yours is on your MIG instance, so a job has borrowed it. It is stopped when you use the GPU.'
};

export function size(bytes: number): string {
  return bytes >= GiB ? `${+(bytes / GiB).toFixed(2)} GiB` : `${Math.round(bytes / MiB)} MiB`;
}

/** With the date too, unless that is today. */
export function timeOfDay(seconds: number): string {
  const moment = new Date(1000 * seconds);
  const day = moment.toDateString() === new Date().toDateString() ? {} : ({ month: 'short', day: 'numeric' } as const);
  return moment.toLocaleString([], { ...day, hour: 'numeric', minute: '2-digit' });
}

export function duration(seconds: number): string {
  const minutes = Math.round(seconds / 60);
  if (seconds < 120) {
    return trans.__('%1 s', Math.max(0, Math.round(seconds)));
  }
  return minutes < 60 ? trans.__('%1 min', minutes) : trans.__('%1 h %2 min', Math.floor(minutes / 60), minutes % 60);
}

export function sentence(note: string): string {
  return `${note.charAt(0).toUpperCase()}${note.slice(1)}.`;
}

export function stateOf(process: IProcess): string {
  if (process.wait?.place) {
    return `number ${process.wait.place} ${WAITS.line}`;
  }
  return process.wait ? WAITS[process.wait.for] : STATES[process.state].label;
}

/** The process that has waited longest: a wait matters more than whatever else goes on. */
export function waiter(claim: IClaim): IProcess | undefined {
  return claim.processes.filter(p => p.wait).sort((a, b) => a.wait!.since - b.wait!.since)[0];
}

export function summary({ link, mode, claim, problem }: IState): { word: string; meaning: string } {
  if (link === 'no server') {
    return { word: 'offline', meaning: problem ?? 'Your Jupyter server is not answering.' };
  }
  if (link === 'no broker') {
    const effect = claim ? 'Running work goes on, and lent memory waits for it.' : '';
    return { word: 'broker away', meaning: `The GPU broker is not answering. ${effect}` };
  }
  if (mode && mode !== 'manage' && !claim?.parked) {
    return { word: 'not managed', meaning: 'Your admin has GPU sharing off. Use the GPUs directly.' };
  }
  if (!claim) {
    return { word: 'no share', meaning: 'This server has no GPU share. Jobs can still borrow one.' };
  }
  const waiting = waiter(claim);
  const word = waiting ? stateOf(waiting) : STATES[claim.state].label;
  if (claim.instance && !waiting) {
    return claim.instance.lent ? { word: 'lent', meaning: ON_MIG.lent } : { word, meaning: ON_MIG.own };
  }
  if (word === 'idle' && claim.kept_until) {
    return { word: 'idle, kept', meaning: 'Nothing has used the GPU for a while, but you have kept your memory.' };
  }
  if (waiting?.note) {
    return { word, meaning: sentence(waiting.note) };
  }
  if (waiting) {
    return { word, meaning: waiting.state === 'resuming' ? STATES.resuming.meaning : '' };
  }
  return { word, meaning: STATES[claim.state].meaning };
}

export function guarantee({ guarantee, awaited, place }: IClaim): string {
  if (guarantee) {
    return size(guarantee);
  }
  if (awaited) {
    return place ? `number ${place} in line for ${size(awaited)}` : `${size(awaited)}, lapsed while unused`;
  }
  return 'none: it borrows';
}

export function use(claim: IClaim): string {
  const parked = claim.parked ? `, ${size(claim.parked)} in host RAM` : '';
  const bounds = `guarantee ${guarantee(claim)}, limit ${size(claim.limit)}`;
  return `${size(claim.used)} on the GPU${parked}; ${bounds}`;
}

export function compute({ compute, compute_limit, priority }: IClaim): string {
  const percent = (fraction: number) => `${+(100 * fraction).toPrecision(3)}%`;
  return [
    compute && `${percent(compute)} guaranteed`,
    compute_limit < 1 && `at most ${percent(compute_limit)}`,
    priority && `priority ${priority}`
  ]
    .filter(Boolean)
    .join(', ');
}
