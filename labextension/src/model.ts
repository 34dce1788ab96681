/** The share as the server extension pushes it, and the requests that act on it. */
import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection, Session } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';

import { IJob, IJobArray, IKernelProcess, IOwnClaim, IWidgetState } from './wire';

export type IProcess = IKernelProcess;
export type IClaim = Omit<IOwnClaim, 'processes'> & { processes: IProcess[] };
export type IState = Omit<IWidgetState, 'claim'> & { claim: IClaim | null };
/** When, then bytes on the GPU and bytes parked. */
export type Sample = IWidgetState['history'][number];

export interface ISettings {
  typing: 'off' | 'free' | 'slow' | 'always';
  notifyAfter: number;
  warnAt: number;
  keepMinutes: number;
}

const LONGEST_RETRY_MS = 15000;

export class Model {
  /** Null until the server has first answered. */
  state: IState | null = null;
  settings: ISettings = { typing: 'slow', notifyAfter: 3, warnAt: 90, keepMinutes: 30 };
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

  /** An array stands for its jobs. */
  get jobsAndArrays(): (IJob | IJobArray)[] {
    return [...(this.state?.jobs ?? []).filter(job => !job.array), ...(this.state?.arrays ?? [])];
  }

  /** A key for the browser's storage, since several servers may share one origin. */
  storageKey(name: string): string {
    return `jupyter-gpufrac:${this.server.baseUrl}:${name}`;
  }

  nameOf(process: IProcess): string {
    const names = [...this.sessions.running()]
      .filter(session => session.kernel?.id === process.kernel_id)
      .map(session => session.name || session.path);
    return names.join(', ') || `${process.kernel_id ? 'Kernel' : 'Process'} ${process.pid}`;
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

  private connect(retryMs: number): void {
    const { wsUrl, appendToken, token, WebSocket } = this.server;
    const query = appendToken && token ? URLExt.objectToQueryString({ token }) : '';
    const socket = new WebSocket(URLExt.join(wsUrl, 'gpufrac/api/updates') + query);
    socket.onmessage = message => {
      retryMs = 500;
      this.state = JSON.parse(message.data as string) as IState;
      this.clockOffset = this.state.now - Date.now() / 1000;
      this.changed.emit();
    };
    socket.onclose = () => {
      this.state &&= { ...this.state, link: 'no server' };
      this.changed.emit();
      setTimeout(() => this.connect(Math.min(2 * retryMs, LONGEST_RETRY_MS)), retryMs);
    };
  }
}
