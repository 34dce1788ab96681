/** The share as the server extension pushes it, and the requests that act on it. */
import { PathExt, URLExt } from '@jupyterlab/coreutils';
import { ServerConnection, Session } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';

import { trans } from './translation';
import { IJob, IJobArray, IKernelProcess, IOwnClaim, IWidgetState } from './wire';

export type IProcess = IKernelProcess;
export type IClaim = Omit<IOwnClaim, 'processes'> & { processes: IProcess[] };
export type IState = Omit<IWidgetState, 'claim'> & { claim: IClaim | null };

export interface ISettings {
  typing: 'off' | 'free' | 'slow' | 'always';
  notifyAfter: number;
  warnAt: number;
  keepMinutes: number;
}

export const HISTORY_MINUTES = 10;
const LONGEST_RETRY_MS = 15000;

export function canBeResized(claim: IClaim): boolean {
  return !claim.instance && claim.gpus.length === 1;
}

export class Model {
  /** Null until the server has first answered. */
  state: IState | null = null;
  settings: ISettings = { typing: 'slow', notifyAfter: 3, warnAt: 90, keepMinutes: 30 };
  /** Times since this page was opened, with the claim's fraction of GPU time from then on. */
  busyHistory: [number, number][] = [];
  readonly changed = new Signal<this, void>(this);
  private clockOffset = 0;

  constructor(
    private server: ServerConnection.ISettings,
    private sessions: Session.IManager
  ) {
    sessions.runningChanged.connect(() => this.changed.emit());
    this.connect(500);
  }

  /** In seconds, by the server's clock. */
  get now(): number {
    return Date.now() / 1000 + this.clockOffset;
  }

  /** Null also while the broker cannot be reached, since the claim may have changed by now. */
  get claim(): IClaim | null {
    return this.state?.link === 'up' ? this.state.claim : null;
  }

  /** An array stands for its jobs. */
  get jobsAndArrays(): (IJob | IJobArray)[] {
    return [...(this.state?.jobs ?? []).filter(job => !job.array), ...(this.state?.arrays ?? [])];
  }

  /** A key for the browser's storage, since several servers may share one origin. */
  storageKey(name: string): string {
    return `jupyter-gpufrac:${this.server.baseUrl}:${name}`;
  }

  /** With its folder, since notebooks in different folders often have the same name. */
  nameOf(process: IProcess): string {
    const names = [...this.sessions.running()]
      .filter(session => session.kernel?.id === process.kernel_id)
      .map(({ name, path }) => (name ? PathExt.join(PathExt.dirname(path), name) : path));
    const unnamed = process.kernel_id ? trans.__('Kernel %1', process.pid) : trans.__('Process %1', process.pid);
    return names.join(', ') || unnamed;
  }

  async request<T>(route: string, body?: object, query: Record<string, string> = {}): Promise<T> {
    const url = URLExt.join(this.server.baseUrl, 'gpufrac/api', route) + URLExt.objectToQueryString(query);
    const options = body ? { method: 'POST', body: JSON.stringify(body) } : {};
    const response = await ServerConnection.makeRequest(url, options, this.server);
    if (!response.ok) {
      throw await ServerConnection.ResponseError.create(response);
    }
    return (await response.json()) as T;
  }

  private noteGpuTime(): void {
    const busy = this.claim?.busy;
    if (typeof busy === 'number' && busy !== this.busyHistory[this.busyHistory.length - 1]?.[1]) {
      this.busyHistory.push([this.now, busy]);
    }
    while ((this.busyHistory[1]?.[0] ?? Infinity) < this.now - 60 * HISTORY_MINUTES) {
      this.busyHistory.shift();
    }
  }

  private connect(retryMs: number): void {
    const { wsUrl, appendToken, token, WebSocket } = this.server;
    const query = appendToken && token ? URLExt.objectToQueryString({ token }) : '';
    const socket = new WebSocket(URLExt.join(wsUrl, 'gpufrac/api/updates') + query);
    socket.onmessage = message => {
      retryMs = 500;
      this.state = JSON.parse(message.data as string) as IState;
      this.clockOffset = this.state.now - Date.now() / 1000;
      this.noteGpuTime();
      this.changed.emit();
    };
    socket.onclose = () => {
      this.state &&= { ...this.state, link: 'no server' };
      this.changed.emit();
      setTimeout(() => this.connect(Math.min(2 * retryMs, LONGEST_RETRY_MS)), retryMs);
    };
  }
}
